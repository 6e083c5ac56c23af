//go:build realcluster

package realcluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const karpenterTaint = "karpenter.sh/disrupted:NoSchedule"

// kubectlDrain runs kubectl drain in the background.
func kubectlDrain(t *testing.T, node string) *process {
	t.Helper()
	return spawn(t, exec.Command("kubectl", "drain", node, "--force"))
}

// playNode registers a ready node that has no kubelet.
func (k cluster) playNode(t *testing.T, name string, taints ...corev1.Taint) string {
	t.Helper()
	_, err := k.api.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()},
		}},
	}, metav1.CreateOptions{})
	must(t, err)
	k.playLease(t, name)
	return name
}

// playLease renews a node's lease until the test ends, as its kubelet would, but more often.
func (k cluster) playLease(t *testing.T, node string) {
	t.Helper()
	leases := k.api.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	_, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node}}, metav1.CreateOptions{})
	must(t, err)
	go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
		renewal := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Now().Format(metav1.RFC3339Micro))
		_, _ = leases.Patch(ctx, node, types.MergePatchType, renewal, metav1.PatchOptions{}) // The next makes up for a failure.
	}, time.Second)
}

// playDisruptedNode registers an empty node that Karpenter is draining.
func (k cluster) playDisruptedNode(t *testing.T) string {
	t.Helper()
	return k.playNode(t, "empty-"+strings.ToLower(rand.Text()), corev1.Taint{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule})
}

// catchUp has the service complete a drain of another node, by when it has seen every earlier change.
// It comes before each check that something did not happen.
func (k cluster) catchUp(t *testing.T, r *replica) {
	t.Helper()
	r.completes(t, k.playDisruptedNode(t), 1)
}

// playPod makes a running pod on a node that has no kubelet.
func (k cluster) playPod(t *testing.T, name, node string) pod {
	t.Helper()
	p := k.createPod(t, name, boundTo(node))
	k.kubectl(t, "patch", "pod", name, "--subresource=status", "--type=merge", "-p",
		`{"status":{"phase":"Running","containerStatuses":[{"name":"main","state":{"running":{}}}]}}`)
	return p
}

func (k cluster) evict(t *testing.T, p pod) {
	t.Helper()
	must(t, k.api.PolicyV1().Evictions(namespace).Evict(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: p.name}}))
}

// playExit ends a played pod that was asked to stop.
func (k cluster) playExit(t *testing.T, p pod) {
	t.Helper()
	k.playKubelet(t, []*corev1.Pod{k.record(t, p)})
}

// condition returns the status of a node's condition, which is empty if it has none.
func (k cluster) condition(t *testing.T, node string, kind corev1.NodeConditionType) corev1.ConditionStatus {
	t.Helper()
	for _, condition := range k.node(t, node).Status.Conditions {
		if condition.Type == kind {
			return condition.Status
		}
	}
	return ""
}
