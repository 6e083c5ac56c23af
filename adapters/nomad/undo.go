package nomad

import (
	"context"
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// Undo implements port.Undoer.
func (a *Adapter) Undo(ctx context.Context, drain events.Opened, change events.Change) (note string, err error) {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	switch {
	case change.Kind == events.ActionMigrate:
		note, err = (&nodeScope{a, drain}).halt(ctx)
	case change.Kind != events.ActionClose:
		err = fmt.Errorf("this allclear cannot undo a change of the kind %q", change.Kind)
	case drain.Target.Kind == events.KindNomadNode:
		note, err = a.restoreNode(ctx, drain.UID)
	default:
		note, err = a.restoreJob(ctx, drain.Target, change.Undo)
	}
	return note, a.explain(err)
}
