package kubernetes

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/actions"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Undo implements port.Undoer.
func (a *Adapter) Undo(ctx context.Context, drain events.Opened, change events.Change) (string, error) {
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	note, err := a.undo(ctx, drain, change)
	return note, kubeapi.Explain(err)
}

func (a *Adapter) undo(ctx context.Context, drain events.Opened, change events.Change) (string, error) {
	node := nodeOf(drain.Target)
	switch change.Kind {
	case events.ActionDetach:
		return actions.PutBack(ctx, a.cluster, node, drain.ID, change)
	case events.ActionExclude:
		return targets.Include(ctx, a.cluster.Client, node, drain.UID)
	case events.ActionClose:
		target, err := a.targetOf(port.Resolved{Target: drain.Target, UID: drain.UID}, events.Policy{})
		if err != nil {
			return "", err
		}
		return target.Reopen(ctx)
	default:
		return "", fmt.Errorf("this allclear cannot undo a change of the kind %q", change.Kind)
	}
}

// Marked implements port.Marker.
func (a *Adapter) Marked(ctx context.Context, target port.Resolved) ([]events.Change, error) {
	node := nodeOf(target.Target)
	if node == "" {
		return nil, nil
	}
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	changes, err := actions.Detached(ctx, a.cluster, node)
	if err != nil && !apierrors.IsForbidden(err) { // whoever may not list pods has detached none
		return nil, kubeapi.Explain(err)
	}
	excluded, err := targets.IsExcluded(ctx, a.cluster.Client, node)
	if excluded {
		changes = append(changes, events.Change{Kind: events.ActionExclude})
	}
	return changes, kubeapi.Explain(err)
}

// Abandoned implements port.Marker.
func (a *Adapter) Abandoned() map[events.Target][]events.Change {
	return a.fleet.Load().Abandoned()
}

// nodeOf returns the node that the target is, or is part of, or nothing.
func nodeOf(target events.Target) string {
	if target.Kind == events.KindNode {
		return target.Name
	}
	return target.Node
}
