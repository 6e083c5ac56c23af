//go:build realcluster

package realcluster

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// sibling starts a second API server on its own part of etcd, and returns the variable that selects it.
func (k cluster) sibling(t *testing.T, flags ...string) (cluster, string) {
	t.Helper()
	commandLine, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", programID(t, "kube-apiserver")))
	must(t, err)
	args := strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")
	spawn(t, exec.Command(args[0], slices.Concat(args[1:], []string{"--etcd-prefix=/sibling", "--secure-port=444"}, flags)...))
	variable := k.kubeconfig(t, func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.Server = "https://127.0.0.1:444" })
	config, err := clientcmd.BuildConfigFromFlags("", strings.TrimPrefix(variable, "KUBECONFIG="))
	must(t, err)
	api, err := kubernetes.NewForConfig(config)
	must(t, err)
	await(t, "the second API server", func() bool {
		return api.CoreV1().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() == nil &&
			api.CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces/kube-system").Do(t.Context()).Error() == nil
	})
	return cluster{api}, variable
}

func TestServeKeepsClustersApart(t *testing.T) {
	onKubernetes(t, func(east cluster) {
		west, inWest := east.sibling(t)
		r := startService(t, "--cluster", "east")
		shared := "nats://" + natsAddress

		impostor := newReplica(newAllclear(t, inWest), 1, "--nats", shared, "--cluster", "east")
		mentions(t, impostor.user.run(t, exitError, impostor.flags...).stderr.String(), `"east"`, "--cluster")
		other := newReplica(newAllclear(t, inWest), 1, "--nats", shared, "--cluster", "west").launch(t)
		await(t, "each name to have its own acting replica", func() bool { return r.acting(t) && other.acting(t) })

		// Both clusters have a node of this name, and only the eastern one is busy.
		busy := east.playPod(t, "api", east.playNode(t, node1))
		east.kubectl(t, "taint", "node", node1, karpenterTaint)
		r.reports(t, node1, 1, busy.uid, "running")
		west.playNode(t, node1, east.node(t, node1).Spec.Taints...)
		equal(t, "the first all-clear's subject", onlyOutcome(t, "drain.complete.>").Subject, "drain.complete.west.node."+node1)

		east.evict(t, busy)
		east.playExit(t, busy)
		v := r.completes(t, node1, 1)
		equal(t, "the cluster", v.Cluster, "east")
		equal(t, "the subject", v.Subject, "drain.complete.east.node."+node1)
		requireAnnounced(t, connect(t), v)
	}, "NODES=0")
}
