package watching

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestABatchSharesOnlyAListThatBeganAfterTheQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lists := 0
		b := Batch[*corev1.Pod]{Lister: Lister[*corev1.Pod]{page: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			lists++
			time.Sleep(time.Second)
			return &corev1.PodList{Items: []corev1.Pod{*podAt(lists, "n")}}, ctx.Err()
		}}}
		var askers sync.WaitGroup
		ask := func(ctx context.Context, want int) {
			askers.Go(func() {
				if items, err := b.All(ctx); ctx.Err() == nil && (err != nil || items[0].ResourceVersion != strconv.Itoa(want)) {
					t.Errorf("got %v, want list %d: %v", items, want, err)
				}
			})
			synctest.Wait()
		}
		ask(t.Context(), 1)
		ending, end := context.WithCancel(t.Context())
		ask(ending, 2)
		for range 100 {
			ask(t.Context(), 2)
		}
		end()
		if askers.Wait(); lists != 2 {
			t.Fatalf("%d lists", lists)
		}
	})
}
