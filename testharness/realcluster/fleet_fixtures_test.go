//go:build realcluster

package realcluster

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// playPool registers empty nodes that have no kubelet, and returns their selector and their names in order.
func (k cluster) playPool(t *testing.T, size int) (selector string, nodes []string) {
	t.Helper()
	pool := "p" + strings.ToLower(rand.Text()[:8])
	for i := range size {
		name := fmt.Sprint(pool, "-", i)
		// The API server tracks who cordoned a node only if it was made with some field, as real ones are.
		_, err := k.api.CoreV1().Nodes().Create(t.Context(),
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": pool}}}, metav1.CreateOptions{})
		must(t, err)
		k.playBoot(t, name, "first", corev1.ConditionTrue)
		k.playLease(t, name)
		nodes = append(nodes, name)
	}
	return "pool=" + pool, nodes
}

func (k cluster) playOneNode(t *testing.T) string {
	t.Helper()
	_, nodes := k.playPool(t, 1)
	return nodes[0]
}

// playBoot reports a node's boot ID and readiness, as its kubelet would.
func (k cluster) playBoot(t *testing.T, name, boot string, ready corev1.ConditionStatus) {
	t.Helper()
	_, err := k.api.CoreV1().Nodes().PatchStatus(t.Context(), name,
		fmt.Appendf(nil, `{"status":{"nodeInfo":{"bootID":%q},"conditions":[{"type":"Ready","status":%q}]}}`, boot, ready))
	must(t, err)
}

// playReadyPod makes a Ready pod on a node that has no kubelet.
func (k cluster) playReadyPod(t *testing.T, name, node string, options ...podOption) pod {
	t.Helper()
	p := k.createPod(t, name, append(options, boundTo(""))...)
	p.node = node
	must(t, k.api.CoreV1().Pods(namespace).Bind(t.Context(), &corev1.Binding{ // as a scheduler does
		ObjectMeta: metav1.ObjectMeta{Name: name}, Target: corev1.ObjectReference{Kind: "Node", Name: node},
	}, metav1.CreateOptions{}))
	k.playReady(t, p)
	return p
}

func (k cluster) playReady(t *testing.T, p pod) {
	t.Helper()
	_, err := k.api.CoreV1().Pods(namespace).Patch(t.Context(), p.name, types.MergePatchType, []byte(`{"status":{"phase":"Running",
		"conditions":[{"type":"Ready","status":"True"}],"containerStatuses":[{"name":"main","state":{"running":{}}}]}}`),
		metav1.PatchOptions{}, "status")
	must(t, err)
}

// playEviction ends a played pod as soon as it has been asked to stop.
func (k cluster) playEviction(t *testing.T, p pod) {
	t.Helper()
	await(t, "the eviction of "+p.name, func() bool { return k.record(t, p).DeletionTimestamp != nil })
	k.playExit(t, p)
}

func ownedBy(replicaSet string) podOption { return controlledBy("ReplicaSet", replicaSet) }

func controlledBy(kind, name string) podOption {
	return func(p *corev1.PodTemplateSpec) {
		p.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)},
		}
	}
}

func withVolume(source corev1.VolumeSource) podOption {
	return func(p *corev1.PodTemplateSpec) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: source})
	}
}

// hookLog is a folder in which hooks write what they did, and wait for the test.
type hookLog string

func newHookLog(t *testing.T) hookLog { return hookLog(t.TempDir()) }

// writes is a hook that adds a line, in which the shell expands variables.
func (h hookLog) writes(line string) string { return fmt.Sprintf(`echo "%s" >>%q`, line, h+"/log") }

// writesName is a hook that adds its target's name.
func (h hookLog) writesName() string { return h.writes("$ALLCLEAR_TARGET_NAME") }

// waits is a hook that ends once its target has been released.
func (h hookLog) waits() string {
	return fmt.Sprintf(`until [ -e %q/"$ALLCLEAR_TARGET_NAME" ]; do sleep 0.1; done`, h)
}

func (h hookLog) release(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		must(t, os.WriteFile(filepath.Join(string(h), name), nil, 0o644))
	}
}

func (h hookLog) lines() []string {
	text, _ := os.ReadFile(string(h) + "/log") // No hook may have run.
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

func (h hookLog) awaitLine(t *testing.T, line string) {
	t.Helper()
	await(t, "a hook to write "+line, func() bool { return slices.Contains(h.lines(), line) })
}

func (h hookLog) requireLines(t *testing.T, want ...string) {
	t.Helper()
	if got := h.lines(); !slices.Equal(got, want) {
		t.Errorf("the hooks wrote %q, want %q", got, want)
	}
}

// findsLife is a hook that succeeds only while a workload's process runs on its node.
const findsLife = `grep -qsa "LIFE=${ALLCLEAR_TARGET_NAME}_" /proc/[0-9]*/environ`
