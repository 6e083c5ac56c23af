package engine

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	noteInterval = time.Second
	// notePatience bounds how long notes hold up a drain that has ended.
	notePatience = 2 * time.Second
	notesAtOnce  = 16
)

// noter leaves each of a drain's notes once. One that fails is lost, since nothing depends on it.
type noter struct {
	cluster port.Noter
	left    map[noteKey]bool
	// lookedAt is when the drain was last asked for its notes.
	lookedAt time.Time
	leaving  errgroup.Group
}

type noteKey struct {
	kind fsm.NoteKind
	uid  string
}

func newNoter(cluster port.Noter) *noter { return &noter{cluster: cluster, left: map[noteKey]bool{}} }

// keepUp leaves the new ones in the background, every so often.
func (n *noter) keepUp(ctx context.Context, drain *fsm.Drain) {
	if time.Since(n.lookedAt) >= noteInterval {
		n.leaveNew(ctx, drain)
	}
}

func (n *noter) leaveNew(ctx context.Context, drain *fsm.Drain) {
	n.lookedAt = time.Now()
	var fresh []fsm.Note
	for _, note := range drain.Notes() {
		key := noteKey{note.Kind, note.UID}
		if !n.left[key] {
			n.left[key] = true
			fresh = append(fresh, note)
		}
	}
	if opened := drain.Opened(); len(fresh) > 0 {
		n.leaving.Go(func() error { return n.leave(ctx, opened, fresh) })
	}
}

func (n *noter) leave(ctx context.Context, drain events.Opened, notes []fsm.Note) error {
	var requests errgroup.Group
	requests.SetLimit(notesAtOnce)
	for _, note := range notes {
		requests.Go(func() error { return n.cluster.LeaveNote(ctx, drain, note) })
	}
	return requests.Wait()
}

// finish leaves the last ones. Stop ends the context that all are left under.
func (n *noter) finish(ctx context.Context, stop func(), drain *fsm.Drain) {
	limit := time.AfterFunc(notePatience, stop)
	defer limit.Stop()
	n.leaveNew(ctx, drain)
	if err := n.leaving.Wait(); err != nil {
		zerolog.Ctx(ctx).Debug().Err(err).Msg("a workload's owner could not be left a note")
	}
}
