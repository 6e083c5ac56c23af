//go:build realcluster

package realcluster

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// workloadCase is a subtest that touches only the workloads named after its app.
type workloadCase func(t *testing.T, k cluster, app string)

// runCases overlaps cases in one cluster, since they mostly wait for the kubelet. Each is named by its app.
func (k cluster) runCases(t *testing.T, cases map[string]workloadCase) {
	var running sync.WaitGroup
	slots := make(chan struct{}, 4)
	for app, body := range cases {
		running.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			t.Run(app, func(t *testing.T) {
				body(t, k, app)
				k.removeApp(t, app)
			})
		})
	}
	running.Wait()
}

// removeApp frees the processor for the other cases.
func (k cluster) removeApp(t *testing.T, app string) {
	t.Helper()
	k.kubectl(t, "delete", "deployment/"+app, "statefulset/"+app, "replicationcontroller/"+app, "--ignore-not-found", "--wait=false")
	must(t, k.api.CoreV1().Pods(namespace).DeleteCollection(t.Context(),
		*metav1.NewDeleteOptions(1), metav1.ListOptions{LabelSelector: "app=" + app}))
}

// newTenant makes a user who works in the tests' namespace.
func newTenant(t *testing.T, variables ...string) allclear {
	a := newAllclear(t, variables...)
	a.flags = append(a.flags, "-n", namespace)
	return a
}

// byID makes later polls name the drain by its ID, for a target that takes flags to name.
func (d drain) byID(t *testing.T) drain {
	t.Helper()
	await(t, "the drain to open", func() bool {
		if d.exited() {
			t.Fatalf("%s ended at once", d.process)
		}
		var drains []verdict
		must(t, json.Unmarshal(d.user.run(t, 0, "list", "-o", "json").stdout.Bytes(), &drains))
		i := slices.IndexFunc(drains, verdict.open)
		if i >= 0 {
			d.target = drains[i].ID
		}
		return i >= 0
	})
	return d
}

// waitOld starts a wait for old pods, which must not end at once.
func (a allclear) waitOld(t *testing.T, target string) drain {
	t.Helper()
	return a.wait(t, target, "--old").byID(t)
}

// awaitPods waits until that many pods of an app run, other than the known ones.
func (k cluster) awaitPods(t *testing.T, app string, count int, known ...pod) []pod {
	t.Helper()
	var found []pod
	await(t, "new pods of "+app, func() bool {
		found = nil
		for _, record := range k.pods(t, "app="+app) {
			p := pod{name: record.Name, uid: string(record.UID), node: record.Spec.NodeName}
			p.life = p.container("main")
			if record.Status.Phase == corev1.PodRunning && p.started() && !slices.Contains(known, p) {
				found = append(found, p)
			}
		}
		return len(found) == count
	})
	return found
}

// nextPod waits for the one running pod of an app that is not yet known.
func (k cluster) nextPod(t *testing.T, app string, known ...pod) pod {
	t.Helper()
	return k.awaitPods(t, app, 1, known...)[0]
}

func (k cluster) createReplicationController(t *testing.T, app string, replicas int32, annotations map[string]string, options ...podOption) *corev1.ReplicationController {
	t.Helper()
	created, err := k.api.CoreV1().ReplicationControllers(namespace).Create(t.Context(), &corev1.ReplicationController{
		ObjectMeta: metav1.ObjectMeta{Name: app, Annotations: annotations},
		Spec:       corev1.ReplicationControllerSpec{Replicas: &replicas, Template: new(template(app, options...))},
	}, metav1.CreateOptions{})
	must(t, err)
	return created
}

// roll changes a workload's template, which starts a rollout.
func (k cluster) roll(t *testing.T, target string) {
	t.Helper()
	k.kubectl(t, "set", "env", target, "RELEASE=next")
}

func (k cluster) patchSpec(t *testing.T, target, spec string) {
	t.Helper()
	k.kubectl(t, "patch", target, "--type=merge", "-p", `{"spec":`+spec+`}`)
}

func (k cluster) replicas(t *testing.T, target string) string {
	t.Helper()
	return k.kubectl(t, "get", target, "-o", "jsonpath={.spec.replicas}")
}

// finish lets held pods go one by one, each only after the drain has been seen to wait for it.
func (d drain) finish(t *testing.T, pods ...pod) verdict {
	t.Helper()
	for _, p := range pods {
		await(t, p.name+" to get SIGTERM", p.asked)
		d.reports(t, p.uid, "stopping")
		p.release(t)
	}
	return d.ends(t, exitComplete)
}

// requireStopped checks an all-clear against the truth: it lists just those pods, and none outlived it.
func requireStopped(t *testing.T, v verdict, kind, name string, pods ...pod) {
	t.Helper()
	equal(t, "the state", v.State, "complete")
	equal(t, "the evidence", v.Evidence, "confirmed")
	equal(t, "the subject", v.Subject, strings.Join([]string{"drain.complete.default", kind, namespace, name}, "."))
	equal(t, "the number of blockers", len(v.Blockers), 0)
	equal(t, "the number of workloads", len(v.Workloads), len(pods))
	for _, p := range pods {
		equal(t, "the status of "+p.name, v.workload(p.uid).Status, "stopped")
		p.endedBefore(t, v.EndedAt)
	}
}
