package port

import (
	"context"
	"net"

	"github.com/allclear-io/allclear/events"
)

// GuardPodVariable is set in the environment of a guard pod, which has nothing to do but run.
const GuardPodVariable = "ALLCLEAR_GUARD_POD"

// GuardSetup is how a service's guard is reached, and what it guards.
type GuardSetup struct {
	Guard    events.Guard
	Listener net.Listener
	// URL is where the cluster reaches the listener. Without one, the webhook must have been made by the chart.
	URL string
	// Nodes is a selector, and Namespace and Image are those of the guard's pods.
	Nodes, Namespace, Image string
}

// EvictionRequest is an eviction that a cluster asks the guard about.
type EvictionRequest struct {
	// Machine is the key of the closed, guarded machine that the workload is on.
	Machine string
	events.Eviction
	// Drain is the ID that the request bears, if allclear made it.
	Drain string
}

// Judge returns why an eviction is refused, or nothing. It must answer by the end of the context.
type Judge func(context.Context, EvictionRequest) (refusal string)

// Guardable is a cluster that can ask before each eviction, and in which a pod of the guard's holds another tool's drain.
// It goes by its Fleet's watch.
type Guardable interface {
	// Intercept has the judge asked about each eviction from a closed machine, until the context ends.
	Intercept(ctx context.Context, judge Judge) error
	// WatchPosts calls back with the key of each machine whose guard pods may need a change. It comes before WatchMachines.
	WatchPosts(changed func(machine string))
	// Posts returns the keys of all machines that have guard pods, or may need them.
	Posts() []string
	// Post gives a machine the guard pods that it needs, and removes the others. Of a closed machine, it asks whether that is held.
	Post(ctx context.Context, machine string, isHeld func() (bool, error)) error
	// Ready fails until evictions are being intercepted, and the machines have their pods.
	Ready() error
}
