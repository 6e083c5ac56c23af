package pods

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
)

func TestOnlyAHistoryThatHasExpiredCountsAsUntold(t *testing.T) {
	for name, test := range map[string]struct {
		fault          error
		untold, unread int
	}{
		"expired":     {fault: apierrors.NewResourceExpired("too old"), untold: 1},
		"unavailable": {fault: apierrors.NewServiceUnavailable("away"), unread: 1},
	} {
		client := fake.NewSimpleClientset()
		client.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "9"}}, nil
		})
		client.PrependWatchReactor("pods", func(clienttesting.Action) (bool, watch.Interface, error) { return true, nil, test.fault })
		lister := watching.NewCluster(client, func() time.Duration { return 0 }).Pods(watching.Scope{Node: "n"})

		gone, err := Gone(t.Context(), lister, []events.Workload{{UID: "u", Host: "n", Rev: 5, Phase: events.PhaseStopping}})
		if err != nil || len(gone.Untold) != test.untold || len(gone.Suspect) != test.unread {
			t.Errorf("%s: got %+v, %v", name, gone, err)
		}
	}
}
