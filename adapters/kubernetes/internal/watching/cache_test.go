package watching

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

func TestACacheThatCannotWatchListsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}})
		client.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			return true, nil, errors.New("a proxy allows no watch")
		})
		caches := Caches[*corev1.Node]{Lister: func(scope Scope) Lister[*corev1.Node] {
			return ListerOf[*corev1.Node](client.CoreV1().Nodes(), scope)
		}}
		view := caches.View(func(*corev1.Node, bool) {})
		defer view.Close()
		_, _ = view.List(Scope{})
		expect := func(count int) {
			t.Helper()
			time.Sleep(2 * relistPause)
			if nodes, err := view.List(Scope{}); err != nil || len(nodes) != count {
				t.Fatalf("got %d nodes and error %v, want %d", len(nodes), err, count)
			}
		}
		expect(1)
		if err := client.CoreV1().Nodes().Delete(t.Context(), "n", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		expect(0)
	})
}
