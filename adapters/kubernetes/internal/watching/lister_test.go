package watching

import (
	"context"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestASearchReadsNoFurtherThanItMust(t *testing.T) {
	const total = 2000
	for wanted, wantPages := range map[string][]int{"49": {50}, "50": {50, 1000}, "none": {50, 1000, 950}} {
		var pages []int
		lister := Lister[*corev1.Pod]{page: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			next, _ := strconv.Atoi(options.Continue) // the first page has no token
			page := &corev1.PodList{}
			for ; next < total && len(page.Items) < int(options.Limit); next++ {
				page.Items = append(page.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(next)}})
			}
			if pages = append(pages, len(page.Items)); next < total {
				page.Continue = strconv.Itoa(next)
			}
			return page, nil
		}}
		err := lister.Search(t.Context(), func(pod *corev1.Pod) bool { return pod.Name == wanted })
		if err != nil || !slices.Equal(pages, wantPages) {
			t.Errorf("the search for %s read pages of %v with error %v, want %v", wanted, pages, err, wantPages)
		}
	}
}
