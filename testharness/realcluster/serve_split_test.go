//go:build realcluster

package realcluster

import (
	"os/exec"
	"strings"
	"testing"
)

// The pods get a new etcd of their own, so their revisions are far below the nodes'.
func TestServeNoticesDrainsWhereEtcdIsSplit(t *testing.T) {
	onKubernetes(t, func(first cluster) {
		const podStore = "http://127.0.0.1:2381"
		spawn(t, exec.Command("etcd", "--data-dir", rigPath("etcd-pods"), "--listen-client-urls", podStore,
			"--advertise-client-urls", podStore, "--listen-peer-urls", "http://127.0.0.1:2382"))
		k, variable := first.sibling(t, "--etcd-servers-overrides=/pods#"+podStore)
		t.Setenv("KUBECONFIG", strings.TrimPrefix(variable, "KUBECONFIG="))
		k.kubectl(t, "create", "namespace", namespace)
		k.kubectl(t, "create", "serviceaccount", "default")
		r := startService(t)

		node := k.playNode(t, "worker")
		early, p := k.playPod(t, "early", node), k.playPod(t, "api", node)
		k.catchUp(t, r)
		k.kubectl(t, "cordon", node)
		k.catchUp(t, r)
		k.kubectl(t, "delete", "pod", early.name, "--wait=false")
		k.playExit(t, early)
		k.evict(t, p)
		k.playExit(t, p)
		v := r.completes(t, node, 1)
		equal(t, "the status of the evicted pod", v.workload(p.uid).Status, "stopped")
		equal(t, "the status of the pod that stopped since the cordon", v.workload(early.uid).Status, "stopped")
	}, "NODES=0")
}
