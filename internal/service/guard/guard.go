// Package guard is a service's part in other tools' drains: it takes each eviction to its node's drain, and keeps
// the guard's pods. What is answered is for package fsm to say.
package guard

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/projectors"
)

const (
	// firstReadPatience is how long a request waits for a new drain's first read, which spares its tool a retry.
	firstReadPatience = 1500 * time.Millisecond
	// repeatPause slows down a tool that retries without one.
	repeatPause = time.Second
	// storePatience outlasts the election of a stream's leader. Past it, the guard fails open.
	storePatience = 15 * time.Second
)

// Guard is one replica's. Any replica answers, and the acting one keeps the pods.
type Guard struct {
	engine  *engine.Engine
	fleet   port.Fleet
	cluster port.Guardable
	gaveWay func(context.Context, projectors.Alert)

	mu    sync.Mutex
	desks map[string]*desk // by machine
	// failingSince and failedAt are the first and the latest of the store's failures in a row.
	failingSince, failedAt time.Time
	// keeper is nil while another replica acts.
	keeper *keeper
}

// New must come before the fleet is watched.
func New(e *engine.Engine, fleet port.Fleet, cluster port.Guardable, gaveWay func(context.Context, projectors.Alert)) *Guard {
	g := &Guard{engine: e, fleet: fleet, cluster: cluster, gaveWay: gaveWay, desks: map[string]*desk{}}
	cluster.WatchPosts(g.Changed)
	return g
}

// Answer answers evictions until the context ends.
func (g *Guard) Answer(ctx context.Context) error {
	return g.cluster.Intercept(ctx, func(asking context.Context, request port.EvictionRequest) string {
		return g.judge(asking, g.deskFor(ctx, request.Machine), request)
	})
}

func (g *Guard) judge(ctx context.Context, d *desk, request port.EvictionRequest) (refusal string) {
	pace.Pause(ctx, d.pauseBefore(request.UID))
	ruling, err := d.ask(ctx, request)
	for began := time.Now(); err == nil && awaitsFirstRead(ruling) && time.Since(began) < firstReadPatience; {
		pace.Pause(ctx, newsPoll)
		ruling, err = d.ask(ctx, request)
	}
	refusal = g.refusalOf(d.ctx, ruling, err)
	if refusal != "" {
		d.noteRefusal(request.UID)
	}
	mustBeHeldFor := ruling.Answer == events.Allowed && !request.OfGuard && g.engine.Guard.Guard.Hold
	if mustBeHeldFor { // a tool that lists again must find a guard pod, once this one has gone
		g.postAtOnce(ctx, d, request.Machine)
	}
	return refusal
}

func awaitsFirstRead(ruling engine.Ruling) bool {
	return ruling.Answer == events.Refused && ruling.Cause.Reason == events.ReasonStaleView
}

// refusalOf refuses while the store has only just begun to fail, and after that allows.
func (g *Guard) refusalOf(ctx context.Context, ruling engine.Ruling, fault error) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if fault == nil {
		g.failedAt = time.Time{}
		return ruling.Refusal
	}
	const sameOutage = time.Minute
	if time.Since(g.failedAt) > sameOutage {
		g.failingSince = time.Now()
	}
	g.failedAt = time.Now()
	if time.Since(g.failingSince) < storePatience {
		return "allclear cannot read this node's drain, and lets evictions pass if that lasts for " + storePatience.String() + ": " + fault.Error()
	}
	zerolog.Ctx(ctx).Warn().Err(fault).Msg("the guard cannot read its drains, and lets an eviction pass")
	return ""
}

func (g *Guard) postAtOnce(ctx context.Context, d *desk, machine string) {
	d.posting.Lock()
	defer d.posting.Unlock()
	if err := g.cluster.Post(ctx, machine, func() (bool, error) { return !d.released.Load(), nil }); err != nil {
		zerolog.Ctx(d.ctx).Warn().Err(err).Str("node", machine).Msg("the guard's pod could not be made, so this drain may not be held")
	}
}
