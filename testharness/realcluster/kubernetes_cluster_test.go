//go:build realcluster

package realcluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	node1     = "node-1.example.test"
	node2     = "node-2.example.test"
	target1   = "node/" + node1
	target2   = "node/" + node2
	namespace = "shop"
)

// cluster is an administrator's view of a throwaway Kubernetes cluster.
type cluster struct {
	api kubernetes.Interface
}

// onKubernetes runs body beside a cluster of its own, with one node unless a setting of
// scripts/kubernetes, such as "NODES=2", says otherwise.
func onKubernetes(t *testing.T, body func(k cluster), settings ...string) {
	t.Helper()
	sealed(t, "kubernetes", append([]string{"NODES=1", "THRIFTY=1"}, settings...), func() {
		config, err := clientcmd.BuildConfigFromFlags("", rigPath("kubeconfig"))
		must(t, err)
		config.QPS = -1
		api, err := kubernetes.NewForConfig(config)
		must(t, err)
		_, err = api.CoreV1().Namespaces().Create(t.Context(),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
		must(t, err)
		if os.Getenv("NODES") == "0" { // No controller runs that would make it.
			cluster{api}.kubectl(t, "create", "serviceaccount", "default")
		}
		await(t, "the namespace's service account", func() bool {
			_, err := api.CoreV1().ServiceAccounts(namespace).Get(t.Context(), "default", metav1.GetOptions{})
			return err == nil
		})
		body(cluster{api})
	})
}

// run runs a subtest that shares the cluster, then removes its bare pods, budgets and cordon.
func (k cluster) run(t *testing.T, name string, body func(t *testing.T)) {
	t.Helper()
	t.Run(name, body)
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}
	must(t, k.api.PolicyV1().PodDisruptionBudgets(namespace).DeleteCollection(t.Context(), now, metav1.ListOptions{}))
	must(t, k.api.CoreV1().Pods(namespace).DeleteCollection(t.Context(), now, metav1.ListOptions{}))
	await(t, "an empty cluster", func() bool { return len(k.pods(t, "")) == 0 && len(livingProcesses()) == 0 })
	if k.cordoned(t, node1) {
		k.kubectl(t, "uncordon", node1)
	}
}

func (k cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("kubectl", append([]string{"-n", namespace}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %v: %v\n%s", args, err, output)
	}
	return string(output)
}

func (k cluster) node(t *testing.T, name string) *corev1.Node {
	t.Helper()
	node, err := k.api.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return node
}

func (k cluster) cordoned(t *testing.T, name string) bool {
	t.Helper()
	return k.node(t, name).Spec.Unschedulable
}

// kubeconfig writes an edited copy of the administrator's file, and returns the variable that selects it.
func (k cluster) kubeconfig(t *testing.T, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
	must(t, err)
	current := config.Contexts[config.CurrentContext]
	edit(config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	file := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*config, file))
	return "KUBECONFIG=" + file
}
