// Package released uses the types that have moved since a release, which apidiff cannot follow. It
// must compile against that release and against today's code.
package released

import (
	"context"
	"time"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

var (
	_ = jetstream.Record{"id", uint64(1), []byte(nil)}
	_ = jetstream.Pointer{"id", "name", events.Site{}, uint64(1)}
)

func _(ctx context.Context, adapter *kubernetes.Adapter) {
	resolved, _ := adapter.Resolve(ctx, events.Target{})
	resolved.Target, resolved.UID, resolved.Seen = events.Target{}, "", []events.Event(nil)

	machine, _ := adapter.Sight(ctx, "")
	machine.Resolved, machine.Rev, machine.ClosedRev, machine.ClosedAt = resolved, uint64(1), uint64(1), time.Time{}
	machine.Closed, machine.Unreachable, machine.Marked, machine.Episode = true, true, true, ""
	machine.Live, machine.Evicted = []events.Workload(nil), []string(nil)
	_ = adapter.Publish(ctx, machine, 0)

	var _ interface {
		Run(context.Context) error
		Steer(fsm.Work)
		Check(context.Context) (events.Check, error)
	} = adapter.Watch(fsm.Memory{}, func(...events.Event) {})
}
