//go:build realcluster

package realcluster

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	guardNamespace = "guard"
	guardAddress   = "127.0.0.1:19443"
)

func guardFlags(parts, address string) []string {
	return []string{"-n", guardNamespace, "--guard=" + parts, "--guard-listen=" + address, "--guard-url=https://" + address}
}

// startGuard starts a service that guards, in a namespace that admits only restricted pods. The test's end removes the guard.
func (k cluster) startGuard(t *testing.T, parts string, flags ...string) *replica {
	t.Helper()
	k.makeGuardNamespace(t)
	r := startService(t, append(guardFlags(parts, guardAddress), flags...)...)
	t.Cleanup(func() {
		_ = r.cmd.Process.Signal(syscall.SIGKILL) // some tests have ended it
		_ = exec.Command("kubectl", "delete", "validatingwebhookconfiguration", "allclear-guard", "--cascade=foreground").Run()
	})
	return r
}

func (k cluster) makeGuardNamespace(t *testing.T) {
	t.Helper()
	if _, err := k.api.CoreV1().Namespaces().Get(t.Context(), guardNamespace, metav1.GetOptions{}); err == nil {
		return
	}
	k.kubectl(t, "create", "namespace", guardNamespace)
	k.kubectl(t, "label", "namespace", guardNamespace, "pod-security.kubernetes.io/enforce=restricted")
}

// guardPods returns the names of the guard's pods on a node.
func (k cluster) guardPods(t *testing.T, node string) (names []string) {
	t.Helper()
	list, err := k.api.CoreV1().Pods(guardNamespace).List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	must(t, err)
	for _, p := range list.Items {
		names = append(names, p.Name)
	}
	return names
}

func (k cluster) awaitGuardPods(t *testing.T, node string, count int) {
	t.Helper()
	await(t, "the guard's pods", func() bool { return len(k.guardPods(t, node)) == count })
}

// vanish removes the record of a held pod, whose process runs on until it is released.
func (k cluster) vanish(t *testing.T, p pod) {
	t.Helper()
	k.kubectl(t, "delete", "pod", p.name, "--wait=false")
	k.forceDelete(t, p)
}

// tool is a drainer that has never heard of allclear.
type tool struct{ *process }

func startKubectl(t *testing.T, flags ...string) tool {
	t.Helper()
	return tool{spawn(t, exec.Command("kubectl", append([]string{"drain", node1, "--ignore-daemonsets"}, flags...)...))}
}

// isTold waits until the tool has printed a refusal with those words.
func (d tool) isTold(t *testing.T, words string) {
	t.Helper()
	await(t, "the tool to be told "+words, func() bool {
		exited := d.exited()
		told := strings.Contains(d.stderr.String(), words)
		if exited && !told {
			t.Fatalf("the tool went on: %s", d)
		}
		return told
	})
}

// goesOnAfter requires that the tool ends well, and that none of the pods outlives it.
func (d tool) goesOnAfter(t *testing.T, pods ...pod) {
	t.Helper()
	d.exits(t, 0)
	ended := time.Now()
	for _, p := range pods {
		if p.running() {
			t.Fatalf("%s still runs after the tool has gone on", p.name)
		}
		p.endedBefore(t, ended)
	}
}

// tryEvicting returns the API server's refusal, or nil.
func (k cluster) tryEvicting(t *testing.T, namespace, name string) error {
	t.Helper()
	return k.api.PolicyV1().Evictions(namespace).Evict(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})
}

func harmKinds(v verdict) (kinds string) {
	for _, harm := range v.Harm {
		kinds += harm.Kind + " "
	}
	return kinds
}
