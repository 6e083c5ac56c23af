package service

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/source"
)

const (
	noticeWorkers = 16
	// noticeRecheck is for machines with a drain in progress, or whose last look failed.
	noticeRecheck = 2 * time.Second
)

// noticer turns a survey's sightings into drains. Every replica surveys, so that the next to act
// also knows the pods that have gone; only the acting one opens drains.
type noticer struct {
	engine *engine.Engine
	fleet  source.Fleet
	wake   source.Signal

	mu sync.Mutex
	// dirty machines need a look now, later ones at the next recheck, and watched ones at the start of a term.
	dirty, later, watched map[string]bool
	staleSince            time.Time
	surveyed              bool
}

func newNoticer(e *engine.Engine, fleet source.Fleet) *noticer {
	return &noticer{engine: e, fleet: fleet, wake: source.NewSignal(), dirty: map[string]bool{}, later: map[string]bool{}, watched: map[string]bool{}, staleSince: time.Now()}
}

func (n *noticer) changed(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	// While its drain is in progress, a machine's every pod change would cost reads of the store.
	if n.watched[key] = true; !n.later[key] {
		n.dirty[key] = true
		n.wake.Raise()
	}
}

// ended has a machine looked at at once.
func (n *noticer) ended(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dirty[key] = true
	n.wake.Raise()
}

func (n *noticer) survey(ctx context.Context) error {
	return n.fleet.Survey(ctx, n.changed, func(fault error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if fault == nil {
			n.staleSince, n.surveyed = time.Time{}, true
			n.wake.Raise()
		} else if ctx.Err() == nil && (n.staleSince.IsZero() || !n.surveyed) {
			zerolog.Ctx(ctx).Warn().Err(fault).Msg("cannot see the cluster")
			n.staleSince = time.Now()
		}
	})
}

// health returns whether the cluster has been read once, and for how long the view has been stale.
func (n *noticer) health() (surveyed bool, stale time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.staleSince.IsZero() {
		stale = time.Since(n.staleSince)
	}
	return n.surveyed, stale
}

func (n *noticer) act(ctx context.Context) {
	n.mu.Lock()
	for key := range n.watched {
		n.dirty[key] = true
	}
	n.mu.Unlock()
	for recheckAt := time.Now(); ctx.Err() == nil; n.wake.Await(ctx, noticeRecheck) {
		n.mu.Lock()
		if time.Now().After(recheckAt) {
			recheckAt = time.Now().Add(noticeRecheck)
			maps.Copy(n.dirty, n.later)
		}
		var keys map[string]bool
		if n.staleSince.IsZero() {
			keys, n.dirty = n.dirty, map[string]bool{}
			maps.DeleteFunc(n.later, func(key string, _ bool) bool { return keys[key] })
		}
		n.mu.Unlock()
		var workers errgroup.Group
		workers.SetLimit(noticeWorkers)
		for key := range keys {
			workers.Go(func() error {
				if !n.look(ctx, key) {
					n.mu.Lock()
					defer n.mu.Unlock()
					n.later[key] = true
				}
				return nil
			})
		}
		_ = workers.Wait() // no worker fails
		source.Pause(ctx, 20*time.Millisecond)
	}
}

// look reports whether the machine can be left until the survey speaks of it again.
func (n *noticer) look(ctx context.Context, key string) bool {
	var standing source.Standing
	sighting, err := n.fleet.Sight(ctx, key)
	if err == nil {
		standing, err = n.engine.Notice(ctx, sighting)
	}
	if err == nil {
		err = n.fleet.Publish(ctx, sighting, standing)
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Str("machine", key).Msg("could not bring a machine up to date; trying again")
	}
	if err == nil && !sighting.Closed {
		n.mu.Lock()
		if !n.dirty[key] {
			delete(n.watched, key)
		}
		n.mu.Unlock()
	}
	return err == nil && standing != source.InProgress
}
