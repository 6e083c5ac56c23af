package pods

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubetest"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

type wholeNode struct{}

func (wholeNode) Scope() watching.Scope                             { return watching.Scope{Node: "n"} }
func (wholeNode) Admits(context.Context, *corev1.Pod) (bool, error) { return true, nil }
func (wholeNode) Listed(uint64)                                     {}

// A resumed drain takes a stop that is later than its position for a sign of life.
func TestARewoundWatchIsFreshOnlyPastTheDrainsBeginning(t *testing.T) {
	const rewoundTo, listedAt = 5, 9
	bygone := kubetest.Pod("bygone", "n")
	bygone.ResourceVersion = "7"
	bygone.Status.Phase = corev1.PodSucceeded

	client := fake.NewSimpleClientset()
	client.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "9"}}, nil
	})
	client.PrependWatchReactor("pods", func(action clienttesting.Action) (bool, watch.Interface, error) {
		history := watch.NewFakeWithChanSize(1, false)
		if action.(clienttesting.WatchAction).GetWatchRestrictions().ResourceVersion == "5" {
			history.Modify(bygone)
		}
		history.Stop()
		return true, history, nil
	})

	var position uint64
	memory := fsm.Memory{Opened: events.Opened{Target: events.Target{Kind: events.KindPods}}, Position: rewoundTo}
	tracker := NewTracker(memory, func(seen ...events.Event) { position = seen[0].Position })
	cluster := watching.NewCluster(client, func() time.Duration { return 0 })
	ctx, stop := context.WithCancel(t.Context())
	NewWatch(cluster, wholeNode{}, tracker, rewoundTo).Run(ctx, func(fault error) {
		if fault != nil {
			t.Error(fault)
		}
		tracker.Stamp(events.Event{Type: events.TypeView})
		stop()
	})
	if position != listedAt {
		t.Errorf("the first fresh view is at %d, want %d", position, listedAt)
	}
}
