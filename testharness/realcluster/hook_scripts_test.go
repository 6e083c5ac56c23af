//go:build realcluster

package realcluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// startExample starts the shipped manifest, with the rig's image and main processes that record
// their lives. Its router stays busy until the test removes the file that is returned.
func (k cluster) startExample(t *testing.T, edit func(*corev1.PodSpec)) (p pod, busy string) {
	t.Helper()
	manifest, err := os.ReadFile("../../deploy/drain-scripts.yaml")
	must(t, err)
	var job corev1.ConfigMap
	var example corev1.Pod
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), len(manifest))
	must(t, decoder.Decode(&job))
	must(t, decoder.Decode(&example))

	spec, rig := &example.Spec, template("").Spec
	binary := corev1.HostPathVolumeSource{Path: filepath.Join(os.Getenv("RIG_BIN"), "allclear-hook")}
	spec.NodeName, spec.AutomountServiceAccountToken = node1, new(false)
	spec.Volumes = append(spec.Volumes, rig.Volumes[0], corev1.Volume{Name: "binary", VolumeSource: corev1.VolumeSource{HostPath: &binary}})
	install := &spec.InitContainers[0]
	install.Image = rig.Containers[0].Image
	install.VolumeMounts = append(install.VolumeMounts, corev1.VolumeMount{Name: "binary", MountPath: "/allclear-hook"})
	for i := range spec.Containers {
		c, living := &spec.Containers[i], container(spec.Containers[i].Name, false)
		c.Image, c.Command, c.Env = living.Image, living.Command, living.Env
		c.VolumeMounts = append(c.VolumeMounts, living.VolumeMounts[0], corev1.VolumeMount{Name: "host", MountPath: "/run/router"})
	}
	edit(spec)
	busy = rigPath("host", "busy")
	must(t, os.WriteFile(busy, nil, 0o644))

	_, err = k.api.CoreV1().ConfigMaps(namespace).Create(t.Context(), &job, metav1.CreateOptions{})
	must(t, err)
	created, err := k.api.CoreV1().Pods(namespace).Create(t.Context(), &example, metav1.CreateOptions{})
	must(t, err)
	p = pod{name: created.Name, uid: string(created.UID), node: node1}
	await(t, "the example to run", func() bool {
		return k.record(t, p).Status.Phase == corev1.PodRunning &&
			!slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool { return !p.container(c.Name).started() })
	})
	return p, busy
}

func (k cluster) awaitLog(t *testing.T, p pod, container, words string) {
	t.Helper()
	await(t, container+" to log "+words, func() bool { return strings.Contains(k.kubectl(t, "logs", p.name, "-c", container), words) })
}

// scriptOutcomes lists the scripts in an ended drain's JSON verdict, sorted.
func scriptOutcomes(t *testing.T, d drain) string {
	t.Helper()
	var v struct {
		Workloads []struct {
			Scripts []struct{ Container, Name, Outcome string }
		}
	}
	must(t, json.Unmarshal(d.stdout.Bytes(), &v))
	var all []string
	for _, w := range v.Workloads {
		for _, s := range w.Scripts {
			all = append(all, s.Container+" "+s.Name+" "+s.Outcome)
		}
	}
	slices.Sort(all)
	return strings.Join(all, ", ")
}

func TestHookHoldsEveryContainerForTheSlowestScript(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		p, busy := k.startExample(t, func(*corev1.PodSpec) {})
		d := newAllclear(t).drain(t, target1, "--force", "--delete-emptydir-data")

		k.awaitLog(t, p, "worker", "echo| queue flushed")
		k.awaitLog(t, p, "metrics", "peer worker: done")
		await(t, "the router to be asked again and again", func() bool {
			return strings.Count(k.kubectl(t, "logs", p.name, "-c", "router"), "router| connections are still open") > 3
		})
		status := k.kubectl(t, "exec", p.name, "-c", "metrics", "--", "/allclear/allclear-hook", "status")
		mentions(t, strings.Join(strings.Fields(status), " "), "router running", "worker done", "metrics done")
		for _, name := range []string{"router", "worker", "metrics"} {
			equal(t, name+" got SIGTERM", p.container(name).asked(), false)
		}
		must(t, os.Remove(busy))

		// The tests' patience is shorter than the grace period, so the kubelet cannot have ended it.
		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", p)
		equal(t, "killed", v.workload(p.uid).Killed, false)
		equal(t, "the scripts", scriptOutcomes(t, d), "router router done, worker echo done")
	})
}

func TestHookReportsFailedAndCutOffScripts(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		p, _ := k.startExample(t, func(spec *corev1.PodSpec) {
			spec.ShareProcessNamespace, spec.TerminationGracePeriodSeconds = new(true), new(int64(15))
			worker := spec.Containers[1].Lifecycle.PreStop.Exec
			worker.Command = append(worker.Command[:slices.Index(worker.Command, "--")+1], "sh", "-c", "echo queue is stuck; exit 3")
		})
		a := newAllclear(t)
		d := a.drain(t, target1, "--force", "--delete-emptydir-data")
		k.awaitLog(t, p, "worker", "sh| queue is stuck")
		k.awaitLog(t, p, "router", "router| connections are still open")

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", p)
		mentions(t, scriptOutcomes(t, d), "router router cut-off", "worker sh failed")
		mentions(t, a.run(t, 0, "history", v.ID).stdout.String(), "script router cut-off", "script sh failed", "exit status 3")
		mentions(t, a.run(t, exitComplete, "status", target1).stdout.String(), "router cut-off", "sh failed")
		a.record(t, "drain-scripts", v)
	})
}

func TestHookAloneAfterAFailedLivenessProbe(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		p, _ := k.startExample(t, func(spec *corev1.PodSpec) {
			probe := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "!", "-e", "/host/sick"}}}
			spec.Containers[1].LivenessProbe = &corev1.Probe{ProbeHandler: probe, PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: 1}
		})
		must(t, os.WriteFile(rigPath("host", "sick"), nil, 0o644))

		await(t, "the worker to get SIGTERM", p.container("worker").asked)
		equal(t, "the router got SIGTERM", p.container("router").asked(), false)
		status := k.kubectl(t, "exec", p.name, "-c", "metrics", "--", "/allclear/allclear-hook", "status")
		mentions(t, strings.Join(strings.Fields(status), " "), "worker done", "router absent", "metrics absent")
	})
}

func TestHookThatCouldNotDoItsJobShowsAsFailed(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		p, busy := k.startExample(t, func(spec *corev1.PodSpec) {
			worker, metrics := spec.Containers[1].Lifecycle.PreStop.Exec, spec.Containers[2].Lifecycle.PreStop.Exec
			worker.Command = slices.Insert(worker.Command, 2, "--tiemout=1m")
			metrics.Command[0] = "/elsewhere/allclear-hook"
		})
		must(t, os.Remove(busy))
		d := newAllclear(t).drain(t, target1, "--force", "--delete-emptydir-data")
		requireClear(t, d.ends(t, exitComplete), "confirmed", p)
		mentions(t, scriptOutcomes(t, d), "metrics allclear-hook failed", "worker arguments failed", "worker echo done", "router peer:metrics failed")
	})
}

func TestHookPassesOverAStaleStampAndADeadPeer(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		sick, slow := rigPath("host", "sick"), rigPath("host", "slow")
		p, busy := k.startExample(t, func(spec *corev1.PodSpec) {
			worker := &spec.Containers[1]
			probe := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "!", "-e", "/host/sick"}}}
			worker.LivenessProbe = &corev1.Probe{ProbeHandler: probe, PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: 1}
			hook := worker.Lifecycle.PreStop.Exec
			hook.Command = append(hook.Command[:slices.Index(hook.Command, "--")+1], "sh", "-c", "rm -f /host/sick; while [ -e /host/slow ]; do sleep 0.1; done")
			// Its restart would find the file that says it was asked to stop.
			worker.Command = []string{"sh", "-c", "rm -f /host/$LIFE.asked; " + worker.Command[2]}
		})
		must(t, errors.Join(os.Remove(busy), os.WriteFile(sick, nil, 0o644)))
		await(t, "the worker to restart", func() bool {
			return slices.ContainsFunc(k.record(t, p).Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount == 1 && c.Ready })
		})

		must(t, os.WriteFile(slow, nil, 0o644))
		d := newAllclear(t).drain(t, target1, "--force", "--delete-emptydir-data")
		k.awaitLog(t, p, "metrics", "peer worker: running")
		equal(t, "metrics got SIGTERM", p.container("metrics").asked(), false)
		k.kubectl(t, "exec", p.name, "-c", "worker", "--", "killall", "-9", "allclear-hook")
		requireClear(t, d.ends(t, exitComplete), "confirmed", p)
		mentions(t, scriptOutcomes(t, d), "metrics peer:worker failed", "worker sh cut-off")
	})
}
