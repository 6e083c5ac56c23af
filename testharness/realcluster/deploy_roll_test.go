//go:build realcluster

package realcluster

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const (
	patchNamespace = "patching"
	// hostAddress is where pods reach this network namespace.
	hostAddress = "10.96.0.1"
	patchPort   = "18900"
	patchUsers  = `users:
  - {name: patcher, password: ` + deployPassword + `, rights: [read, request]}
  - {name: operator, password: ` + deployPassword + `, rights: [read]}
`

	// patchImage adds allclear and the Job's hook to the cluster's busybox. The hook has the test do the patching.
	patchImage = `mkdir bin
cp "$RIG_BIN/allclear" bin/
printf '#!/bin/sh\nexec wget -q -O- "http://` + hostAddress + `:` + patchPort + `/$1?mirror=$2"\n' >bin/patch-and-reboot
chmod 755 bin bin/*
tar -cf tools.tar bin
cp "$RIG_DIR/image/layer.tar" .
jq --arg layer "sha256:$(sha256sum tools.tar | cut -d' ' -f1)" '.rootfs.diff_ids += [$layer]' "$RIG_DIR/image/config.json" >config.json
echo '[{"Config":"config.json","RepoTags":["patch-tools:local"],"Layers":["layer.tar","tools.tar"]}]' >manifest.json
tar -c manifest.json config.json layer.tar tools.tar | ctr -a "$RIG_DIR/node-3/containerd.sock" -n k8s.io images import -`
)

// patchRequest is one run of the Job's hook. It ends with the HTTP status that the test sends back.
type patchRequest struct {
	node, mirror string
	status       chan<- int
}

func listenForPatches(t *testing.T) <-chan patchRequest {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(hostAddress, patchPort))
	must(t, err)
	requests := make(chan patchRequest, 8)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := make(chan int, 1)
		requests <- patchRequest{node: strings.TrimPrefix(r.URL.Path, "/"), mirror: r.FormValue("mirror"), status: status}
		w.WriteHeader(<-status)
	})}
	go func() { _ = server.Serve(listener) }() // It ends when it is closed.
	t.Cleanup(func() { server.Close() })
	return requests
}

// nextPatch requires that the next hook is for that node, that nothing runs there, and that no other node is down.
func (k cluster) nextPatch(t *testing.T, requests <-chan patchRequest, node string) patchRequest {
	t.Helper()
	await(t, "the hook of "+node, func() bool { return len(requests) > 0 })
	request := <-requests
	equal(t, "the hook's node", request.node, node)
	for _, process := range livesOn(t, node) {
		process.endedBefore(t, time.Now())
	}
	k.requireCordoned(t, "pool=web", node)
	return request
}

// reboot starts a kubelet anew under another boot ID, which only its own mount namespace shows.
func reboot(t *testing.T, kubelet string) {
	t.Helper()
	id := programID(t, kubelet)
	commandLine, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", id))
	must(t, err)
	must(t, syscall.Kill(id, syscall.SIGKILL))
	await(t, "the end of "+kubelet, func() bool { return syscall.Kill(id, 0) != nil })
	const boot = `mount -t tmpfs rig /var/lib/kubelet && mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"`
	bootID := placeFile(t, rigPath(kubelet+".boot"), "second-boot-of-"+kubelet)
	args := strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")
	must(t, exec.Command("unshare", with([]string{"--mount", "--propagation", "unchanged", "sh", "-c", boot, bootID}, args...)...).Start()) // It ends with the namespace.
}

// startPatchJob creates the shipped Job under that name, with more flags, which override its own.
func (k cluster) startPatchJob(t *testing.T, name string, flags ...string) {
	t.Helper()
	manifest, err := os.ReadFile(repositoryRoot + "/deploy/roll-job.yaml")
	must(t, err)
	var job batchv1.Job
	must(t, yaml.UnmarshalStrict(manifest, &job))
	job.Name = name
	spec := &job.Spec.Template.Spec
	spec.HostAliases = []corev1.HostAlias{{IP: hostAddress, Hostnames: []string{"allclear"}}} // The cluster has no DNS.
	spec.Containers[0].Command = append(spec.Containers[0].Command, flags...)
	_, err = k.api.BatchV1().Jobs(patchNamespace).Create(t.Context(), &job, metav1.CreateOptions{})
	must(t, err)
}

// awaitPatchJob requires that a Job ends in that way with its first pod, and returns what that printed.
func (k cluster) awaitPatchJob(t *testing.T, name string, want batchv1.JobConditionType) string {
	t.Helper()
	var status batchv1.JobStatus
	has := func(kind batchv1.JobConditionType) bool {
		return slices.ContainsFunc(status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind })
	}
	await(t, "the end of the Job "+name, func() bool {
		job, err := k.api.BatchV1().Jobs(patchNamespace).Get(t.Context(), name, metav1.GetOptions{})
		must(t, err)
		status = job.Status
		return has(batchv1.JobComplete) || has(batchv1.JobFailed)
	})
	if !has(want) || status.Failed+status.Succeeded != 1 {
		t.Fatalf("the Job %s ended as %+v, want %s with one pod", name, status, want)
	}
	return k.kubectl(t, "-n", patchNamespace, "logs", "job/"+name)
}

// preparePatchNight makes what the Job needs: its image, a restricted namespace, a service, and a login to it.
func (k cluster) preparePatchNight(t *testing.T) (operator allclear, alerts *nats.Subscription) {
	t.Helper()
	succeeds(t, t.TempDir(), "sh", "-ec", patchImage)
	k.kubectl(t, "create", "namespace", patchNamespace)
	k.kubectl(t, "label", "namespace", patchNamespace, "pod-security.kubernetes.io/enforce=restricted")
	k.kubectl(t, "-n", patchNamespace, "create", "secret", "generic", "patcher", "--from-literal=password="+deployPassword)
	t.Cleanup(func() {
		if t.Failed() {
			output, _ := exec.Command("sh", "-c", `kubectl -n "$0" get pods,events; tail -n 40 "$RIG_DIR"/node-*/logs/"$0"_*/*/*.log`, patchNamespace).CombinedOutput()
			t.Logf("%s", output)
		}
	})
	service := ownService{url: "nats://" + hostAddress + ":4222"}
	users := placeFile(t, rigPath("users.yaml"), patchUsers)
	service.replica = newReplica(newAllclear(t), 0, "--allow-drain", "--listen", hostAddress+":4222", "--users", users).launch(t)
	return operatorOf(service.url, deployPassword), service.subscribe(t, rollAlerts+"*", nats.UserInfo("operator", deployPassword))
}

func TestPatchNight(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.kubectl(t, "label", "nodes", node1, node2, "pool=web")
		k.createDeployment(t, "web", func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector = map[string]string{"pool": "web"} })
		operator, alerts := k.preparePatchNight(t)
		patches := listenForPatches(t)
		k.awaitPods(t, "web", 1)
		fewest, began := k.watchServing(t, "web"), time.Now()

		// A test cannot wait for the evening, so a second Job brings the open window.
		k.startPatchJob(t, "afternoon", "--window="+shutWindow())
		id := operator.awaitRoll(t, "window").ID
		k.requireCordoned(t, "pool=web")
		equal(t, "a taint before the window", k.avoided(t, node1) || k.avoided(t, node2), false)
		k.kubectl(t, "-n", patchNamespace, "delete", "job", "afternoon", "--cascade=foreground")

		k.startPatchJob(t, "night", "--window="+openWindow)
		k.nextPatch(t, patches, node1).status <- http.StatusOK
		reboot(t, "kubelet-1")
		k.nextPatch(t, patches, node2).status <- http.StatusNotFound
		mentions(t, k.awaitPatchJob(t, "night", batchv1.JobFailed), node2)
		alert := awaitAlert(t, alerts, id, node2)
		alert.requireNames(t, node2)
		equal(t, "whether the report has the second node closed", operator.rollStatus(t, id).target(node2).Closed, true)

		corrected := []string{"--window=" + openWindow, `--post-drain=patch-and-reboot "$ALLCLEAR_TARGET_NAME" backup`}
		k.startPatchJob(t, "corrected", corrected...)
		retry := k.nextPatch(t, patches, node2)
		equal(t, "the mirror of the corrected hook", retry.mirror, "backup")
		retry.status <- http.StatusOK
		reboot(t, "kubelet-2")
		mentions(t, k.awaitPatchJob(t, "corrected", batchv1.JobComplete), id, "2 of 2")
		nextAlert(t, alerts, id, "cleared")

		k.startPatchJob(t, "once-more", corrected...)
		k.awaitPatchJob(t, "once-more", batchv1.JobComplete)
		equal(t, "the number of further hooks", len(patches), 0)

		report := printedJSON[rollStatus](t, operator, 0, "roll", "status")
		equal(t, "the roll of the report", report.ID, id)
		equal(t, "its state", report.State, "complete")
		for _, node := range []string{node1, node2} {
			entry := report.target(node)
			entry.requireTimes(t, began)
			equal(t, "the step of "+node, entry.Step, "done")
			equal(t, "whether it is closed", entry.Closed, false)
			equal(t, "the count of its harms", len(entry.Harm), 0)
			equal(t, "its taint", k.avoided(t, node), false)
		}
		k.requireCordoned(t, "pool=web")
		equal(t, "the fewest replicas that served", fewest(), 1)
	}, "NODES=3")
}

// awaitAlert passes over what a slow change of Jobs may have raised, to the alert that names that node.
func awaitAlert(t *testing.T, alerts *nats.Subscription, id, node string) rollAlert {
	t.Helper()
	for {
		alert := nextAlert(t, alerts, id, "stuck")
		if strings.Contains(fmt.Sprint(alert.Blockers), node) {
			return alert
		}
		nextAlert(t, alerts, id, "cleared")
	}
}
