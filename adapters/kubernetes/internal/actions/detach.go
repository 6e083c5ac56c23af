package actions

import (
	"context"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// retryPause is the least between two tries of one change.
const retryPause = time.Second

// change logs the intent, makes the change and reports how that went, unless it was tried within the pause.
func (a *Actor) change(ctx context.Context, intend port.Intend, action events.Action, pause time.Duration, do func(context.Context) (note string, _ error)) {
	if time.Since(a.triedAt[action]) < pause || intend(ctx, action) != nil {
		return
	}
	a.triedAt[action] = time.Now()
	patience, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	note, err := do(patience)
	action.Detail = note
	if ctx.Err() == nil {
		a.sink(port.Result(action, kubeapi.Explain(err)))
	}
}

// detach takes a pod from its ReplicaSet, or renews its mark.
func (a *Actor) detach(ctx context.Context, w events.Workload, intend port.Intend) {
	a.change(ctx, intend, events.Action{Kind: events.ActionDetach, UID: w.UID}, pods.DetachmentRenewal, func(ctx context.Context) (string, error) {
		tracked, _ := a.tracker.Get(w.UID)
		mark, err := json.Marshal(pods.Detachment{Drain: a.opened.ID, Hash: tracked.Hash, ReplicaSet: w.Controller.Name, RenewedAt: time.Now().UTC()})
		if err != nil {
			return "", err
		}
		change := relabelling{mark: new(string(mark))}
		set, err := a.cluster.Client.AppsV1().ReplicaSets(w.Namespace).Get(ctx, w.Controller.Name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return "", err
		}
		if err == nil { // with its Deployment as controller, it goes with that, and no tool takes it for a stray
			change.from = set.UID
			change.to = metav1.GetControllerOf(set)
		}
		return "", change.apply(ctx, a.cluster.Client, w.Namespace, w.Name, w.UID)
	})
}

func (a *Actor) putBack(ctx context.Context, w events.Workload, intend port.Intend) {
	action := events.Action{Kind: events.ActionHalt, Of: events.ActionDetach, UID: w.UID}
	a.change(ctx, intend, action, retryPause, func(ctx context.Context) (string, error) {
		return PutBack(ctx, a.cluster, w.Host, a.opened.ID, events.Change{Kind: events.ActionDetach, UID: w.UID})
	})
}

func (a *Actor) exclude(ctx context.Context, intend port.Intend) {
	a.change(ctx, intend, events.Action{Kind: events.ActionExclude}, retryPause, func(ctx context.Context) (string, error) {
		return "", targets.Exclude(ctx, a.cluster.Client, a.opened.Target.Name, a.opened.UID)
	})
}
