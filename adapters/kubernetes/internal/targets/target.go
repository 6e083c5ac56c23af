// Package targets holds what differs between nodes, workloads and pods as the target of a drain.
package targets

import (
	"context"

	"k8s.io/client-go/util/retry"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Target is one kind of target. Each part of the adapter takes only the facet that it needs.
type Target interface {
	Planned
	pods.Membership
	Observed
	Closable
}

// Planned is a target before its drain begins.
type Planned interface {
	Identify(ctx context.Context) (port.Resolved, error)
	// Rights returns what a drain needs, beyond reading and evicting pods.
	Rights() []kubeapi.Right
	// Predict adds what the target itself means for a drain.
	Predict(ctx context.Context, forecast *wire.Forecast) error
}

// Observed is a target's own state.
type Observed interface {
	// Read returns it consistently.
	Read(ctx context.Context) ([]events.Event, error)
	// Follow reports it and each change, until the context ends.
	Follow(ctx context.Context, to Reporter)
	// Advice says why its controller will not stop a pod in scope, if there is a reason.
	Advice() string
	// Claims returns those that its pods use, as far as that can be told with no pod left.
	Claims() Claims
}

// Claims are the PersistentVolumeClaims that a workload's template gives its pods.
type Claims struct {
	Named []string
	// Numbered are a StatefulSet's, less the ordinal, which counts from First.
	Numbered []string
	First    int
}

// Closable is what a drain can do to a target.
type Closable interface {
	// Close closes it to new work, and returns its state.
	Close(ctx context.Context, intend Intend) ([]events.Event, error)
	// Evicts reports whether pods are then asked to stop one by one, and not by their controller.
	Evicts() bool
	// Reopen undoes allclear's own closing, and says what it did.
	Reopen(ctx context.Context) (string, error)
}

// Intend comes right before each write, which must not be made if it fails.
type Intend func(context.Context) error

// Reporter is where a followed target reports to.
type Reporter struct {
	Report func(...events.Event)
	// Health returns how to report on one source. The view is not fresh until Source has been.
	Health func(source string) func(error)
	Pods   *pods.Watch
}

// Source is the name of a target among a view's sources.
const Source = "target"

// New returns the target of a drain, as its log has it.
func New(cluster *watching.Cluster, endpoint string, memory fsm.Memory) (Target, error) {
	switch target := memory.Opened.Target; {
	case target.Kind == events.KindNode || target.Node != "":
		return newNodeTarget(cluster, memory.Opened)
	case target.Kind == events.KindPod || target.Kind == events.KindPods:
		return newPodTarget(cluster, endpoint, memory)
	}
	return newWorkloadTarget(cluster.Client, memory), nil
}

func onConflictRetry(update func() error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, update)
}
