package guard

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubetest"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

func TestOnlyAReadThatShowsAnOpenNodeEndsAHold(t *testing.T) {
	seenOpen := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	for name, test := range map[string]struct {
		closed, stays bool
		denied        []string
	}{
		"it is open":           {},
		"the watch is behind":  {closed: true, stays: true},
		"it could not be read": {denied: []string{"nodes"}, stays: true},
	} {
		g, err := New(nil, port.GuardSetup{Namespace: kubetest.Namespace, Guard: events.Guard{Hold: true}})
		if err != nil {
			t.Fatal(err)
		}
		running := g.podFor(pods.RunningGuard("n"), "n", "hook")
		running.Namespace = g.Namespace
		node := seenOpen.DeepCopy()
		node.Spec.Unschedulable = test.closed
		g.cluster = kubetest.Cluster([]runtime.Object{node, running}, test.denied...)
		g.hook.Store(&hook{uid: "hook"})
		g.Roster.NodesListed(nil)
		g.Roster.PodsListed(nil)
		g.Roster.SeeNode(seenOpen, false)
		g.Roster.SeePod(running, false)

		_ = g.Post(t.Context(), "n", nil) // the fake cannot bind the record that it goes on to make
		_, err = g.cluster.Client.CoreV1().Pods(g.Namespace).Get(t.Context(), running.Name, metav1.GetOptions{})
		if stays := err == nil; stays != test.stays {
			t.Errorf("%s: whether the pod stays is %t", name, stays)
		}
	}
}
