//go:build realcluster

package realcluster

import (
	"encoding/json"
	"os/exec"
	"syscall"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestAPIServerOutage(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		a := newAllclear(t)

		d := a.drain(t, target1, "--force")
		await(t, "api to get SIGTERM", api.asked)
		restart := crash(t, "kube-apiserver")
		d.blockedBy(t, "StaleView")
		api.release(t)
		await(t, "api to exit", api.gone)
		d.blockedBy(t, "StaleView")
		restart()

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		a.record(t, "api-outage", v)
	})
}

func TestWatchExpired(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api, worker := k.startPod(t, "api", held), k.startPod(t, "worker", held)
		link := newRelay(t, "127.0.0.1:443")
		a := newAllclear(t, k.kubeconfig(t, func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			c.Server = "https://" + link.address
		}))

		d := a.drain(t, target1, "--force")
		d.reports(t, api.uid, "stopping")
		d.reports(t, worker.uid, "stopping")
		link.cut()
		d.blockedBy(t, "StaleView")

		// Both records vanish in the gap, so a new list shows them alike, but only one has stopped.
		position := k.revision(t)
		api.release(t)
		k.forceDelete(t, worker)
		await(t, "the record of api to go", func() bool { return k.record(t, api) == nil })
		k.expireHistory(t, position)
		link.mend()
		d.reports(t, api.uid, "stopped")
		worker.release(t)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api, worker)
		a.record(t, "watch-expired", v)
	}, "APISERVER_FLAGS=--watch-cache=false")
}

func (k cluster) revision(t *testing.T) string {
	t.Helper()
	list, err := k.api.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	return list.ResourceVersion
}

// expireHistory compacts etcd, and checks that a watch can no longer resume from that position.
// It takes an API server with no watch cache, which would keep a history of its own.
func (k cluster) expireHistory(t *testing.T, position string) {
	t.Helper()
	spawn(t, exec.Command("etcdctl", "--endpoints", "http://127.0.0.1:2379", "compact", k.revision(t))).exits(t, 0)
	watch, err := k.api.CoreV1().Pods(namespace).Watch(t.Context(),
		metav1.ListOptions{ResourceVersion: position, TimeoutSeconds: new(int64(patience.Seconds()))})
	must(t, err)
	defer watch.Stop()
	if event := <-watch.ResultChan(); !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
		t.Fatalf("the watch has not expired: it gave %q", event.Type)
	}
}

func TestResumedAfterKill(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api, worker := k.startPod(t, "api", held), k.startPod(t, "worker", held)
		a := newAllclear(t)
		flags := []string{"--force", "--timeout", "10m"}

		first := a.drain(t, target1, flags...)
		first.reports(t, api.uid, "stopping")
		before := first.reports(t, worker.uid, "stopping")
		first.signal(t, syscall.SIGKILL)
		api.release(t)
		await(t, "the record of api to go", func() bool { return k.record(t, api) == nil })

		second := a.drain(t, target1, flags...)
		second.reports(t, api.uid, "stopped")
		worker.release(t)

		v := second.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api, worker)
		equal(t, "the drain", v.ID, before.ID)
		if v.Deadline.IsZero() || !v.Deadline.Equal(before.Deadline) {
			t.Errorf("the deadline was %s and is now %s", before.Deadline, v.Deadline)
		}
		var drains []verdict
		must(t, json.Unmarshal(a.run(t, 0, "list", "-o", "json").stdout.Bytes(), &drains))
		equal(t, "the number of drains", len(drains), 1)
		service := a.serve(t)
		equal(t, "the announced drain", onlyOutcome(t, "drain.complete.>").ID, v.ID)
		service.record(t, "resumed", v)
	})
}

func TestTwoCommandsShareDataFolder(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api, worker := k.startPod(t, "api", held), k.startPod(t, "worker", held, boundTo(node2))
		a := newAllclear(t)

		// No other command runs before the eviction, so this one holds the folder.
		first := a.drain(t, target1, "--force")
		await(t, "api to get SIGTERM", api.asked)
		second := a.drain(t, target2, "--force")
		second.reports(t, worker.uid, "stopping")

		api.release(t)
		requireClear(t, first.ends(t, exitComplete), "confirmed", api)
		second.reports(t, worker.uid, "stopping")
		worker.release(t)

		v := second.ends(t, exitComplete)
		requireClear(t, v, "confirmed", worker)
		a.record(t, "two-commands", v)
	}, "NODES=2")
}
