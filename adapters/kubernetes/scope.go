package kubernetes

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

// scope is what differs between kinds of target.
type scope interface {
	identify(ctx context.Context) (port.Resolved, error)
	// rights returns what a drain needs, beyond reading and evicting pods.
	rights() []right
	// evicts reports whether pods are asked to stop one by one, and not by their controller.
	evicts() bool
	// pods returns where to look for pods. It never selects by label: on such a watch a relabelled
	// pod would look like a deleted one.
	pods() (namespace, fieldSelector string)
	// admits reports whether a pod that is not yet in the scope joins it.
	admits(ctx context.Context, pod *corev1.Pod) (bool, error)
	// read returns the target's state, consistently.
	read(ctx context.Context) ([]events.Event, error)
	// follow reports the target's state and each change, until the context ends.
	follow(ctx context.Context, w *watcher)
	// close closes the target to new work, and returns its state.
	close(ctx context.Context, confirm func(context.Context) error) ([]events.Event, error)
	restore(ctx context.Context) (string, error)
	// predict adds what the target itself means for a drain.
	predict(ctx context.Context, forecast *wire.Forecast) error
}

func (a *Adapter) scope(memory fsm.Memory) (scope, error) {
	switch target := memory.Opened.Target; {
	case target.Kind == events.KindNode || target.Node != "":
		return newNodeScope(a.client, memory.Opened)
	case target.Kind == events.KindPod || target.Kind == events.KindPods:
		return newPodScope(a, memory)
	}
	return newWorkloadScope(a.client, memory), nil
}

// scopeOf returns the scope of a drain that has yet to begin.
func (a *Adapter) scopeOf(resolved port.Resolved, policy events.Policy) (scope, error) {
	return a.scope(fsm.Memory{Opened: events.Opened{Target: resolved.Target, UID: resolved.UID, Terms: events.Terms{Policy: policy}}})
}

// setBy reports whether the API server credits a manager with a field, such as spec.unschedulable.
func setBy(meta *metav1.ObjectMeta, manager, section, field string) bool {
	for _, entry := range meta.ManagedFields {
		if entry.Manager != manager || entry.FieldsV1 == nil {
			continue
		}
		var fields map[string]map[string]json.RawMessage
		if raw, err := entry.FieldsV1.MarshalJSON(); err != nil || json.Unmarshal(raw, &fields) != nil {
			continue
		}
		if _, set := fields["f:"+section]["f:"+field]; set {
			return true
		}
	}
	return false
}
