package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Open implements wire.Service.
func (e *Engine) Open(ctx context.Context, request wire.Request) (wire.Reply, error) {
	if request.Policy.Act && !e.MayAct {
		return wire.Reply{}, ErrObserveOnly
	}
	if request.Policy.Act && request.Target.Old {
		return wire.Reply{}, wire.Usagef("--old only waits: use allclear wait")
	}
	if err := request.Misuse(); err != nil {
		return wire.Reply{}, err
	}
	request.Policy = e.effective(request)
	adapter, resolved, err := e.resolve(ctx, request.Target)
	if errors.Is(err, port.ErrNotFound) {
		return e.rejoinDeleted(ctx, adapter, request, err)
	} else if err != nil {
		return wire.Reply{}, err
	}
	opened, err := e.describe(ctx, adapter, resolved)
	if err != nil {
		return wire.Reply{}, err
	}
	opened.Terms = events.Terms{Policy: request.Policy, By: request.By}
	if cluster, says := adapter.(port.Identified); says && request.Policy.Act {
		opened.Actor = cluster.Caller(ctx)
	}
	if request.Timeout > 0 {
		opened.Deadline = e.Clock.Now().Add(time.Duration(request.Timeout)).UTC()
	}

	j, err := e.holder(ctx, opened)
	if err != nil {
		return wire.Reply{}, err
	}
	var notes []string
	if j == nil || j.Drain.State().Ended() || j.Damaged() != nil || takesOver(request, j) || request.Replace {
		notes, err = vet(ctx, adapter, resolved, request.Policy)
		if err != nil {
			return wire.Reply{}, err
		}
	}
	if request.Replace && request.Policy.Act && j != nil && j.Damaged() == nil && !j.Drain.State().Ended() {
		id := j.Drain.Opened().ID
		if _, err := e.Tell(ctx, wire.Instruction{ID: id, Cancel: &events.Statement{By: request.By, Reason: "--replace"}}); err != nil && !errors.Is(err, errEnded) {
			return wire.Reply{}, err
		}
		notes = append(notes, "replaces drain "+id+", and inherits what that had not proven stopped")
	}
	for i := range resolved.Seen {
		resolved.Seen[i].Heard = "" // that was before this drain began
	}
	for {
		j, created, err := e.create(ctx, opened, resolved.Seen, func() error { return nil })
		if err != nil {
			return wire.Reply{}, err
		}
		if created {
			return wire.Reply{ID: j.Drain.Opened().ID, Notes: notes, Policy: &opened.Policy}, nil
		}
		if loss := j.Drain.Loss(); loss != nil && loss.Outcome == "" {
			// This command would have resumed it, so it is the one to be told.
			return wire.Reply{ID: j.Drain.Opened().ID, Joined: true, Notes: []string{"the same command starts a new drain"}}, nil
		}
		if reply, err := e.join(ctx, j, request, opened.Terms); !errors.Is(err, errEnded) {
			reply.Notes = append(notes, reply.Notes...)
			return reply, err
		}
	}
}

func (e *Engine) describe(ctx context.Context, adapter port.Cluster, resolved port.Resolved) (events.Opened, error) {
	site, err := Site(ctx, adapter)
	return events.Opened{ID: journal.NewID(e.Clock.Now()), Cluster: e.Cluster, Target: resolved.Target, UID: resolved.UID, Site: site}, err
}

// vet refuses a drain before anything is changed, and returns the warnings.
func vet(ctx context.Context, adapter port.Cluster, resolved port.Resolved, policy events.Policy) ([]string, error) {
	forecast, err := adapter.Forecast(ctx, resolved, policy)
	if err != nil {
		return nil, err
	}
	if err := forecast.Refusal(); err != nil {
		return nil, err
	}
	var notes []string
	for _, warning := range forecast.With(wire.Warns) {
		notes = append(notes, "warning: "+warning.String())
	}
	return notes, nil
}

// holder returns the drain that has claimed the target, or nil.
func (e *Engine) holder(ctx context.Context, opened events.Opened) (j *journal.Journal, err error) {
	err = journal.Retry(ctx, func() error {
		id, err := e.Store.Holder(ctx, opened)
		j = nil
		if id == "" {
			return err
		}
		j = journal.New(e.Store, id)
		return j.Inspect(ctx, e.Store, opened)
	})
	if j != nil && len(j.Log) == 0 && j.Loss() == nil {
		j = nil
	}
	return j, err
}

// create opens the drain with its first observations, or returns the one that is open already.
// An error from needed stops it: before the claim, which spares a stray one, and under it, which settles a race.
func (e *Engine) create(ctx context.Context, opened events.Opened, first []events.Event, needed func() error) (j *journal.Journal, created bool, err error) {
	ownID := opened.ID
	err = journal.Retry(ctx, func() error {
		id, err := e.Store.Holder(ctx, opened)
		opened.ID = ownID
		if err == nil && id == "" {
			err = needed()
			if err == nil {
				id = ownID
				err = e.Store.Claim(ctx, opened)
			}
		}
		if err != nil {
			return err
		}
		j = journal.New(e.Store, id)
		created = id == ownID
		if created {
			err = j.Sync(ctx)
		} else if err = j.Inspect(ctx, e.Store, opened); err == nil && j.Damaged() != nil {
			err = j.Seal(ctx, opened, e.Clock.Now())
			if err == nil && j.Drain.Loss().Outcome == "" {
				return e.publish(ctx, j, len(j.Log))
			}
		}
		if err != nil {
			return err
		}
		if j.Drain.State().Ended() && !created {
			// Its engine died before the announcement. Finish that, then claim afresh.
			return errors.Join(e.publish(ctx, j, len(j.Log)), port.ErrConflict)
		}
		if len(j.Log) > 0 {
			return nil
		}
		if err := needed(); err != nil {
			return err
		}
		// A claim with no log is ours, or was left by a crash. The guard lets one opener use it.
		opened.ID = id
		created = true
		last, err := e.retired(ctx, opened)
		if err != nil {
			return err
		}
		log := []events.Event{{Type: events.TypeOpened, Opened: new(opened), Rules: fsm.Rules}}
		if last == nil {
			log = append(log, first...)
		} else {
			log = append(log, inherit(last, opened.Policy, first, e.Clock.Now())...)
		}
		left, doubted, err := journal.LeftByOthers(ctx, e.Store, e.Store, opened, last, e.Clock.Now())
		if doubted != "" {
			log = append(log, events.Event{Type: events.TypeTick, Doubt: doubted})
		}
		for _, w := range left {
			log = append(log, port.Workload(asInherited(w)))
		}
		// A drain that timed out before its first record was whole would not hand on what it inherits.
		now := e.Clock.Now()
		if deadline := &log[0].Opened.Deadline; !deadline.IsZero() && !deadline.After(now) {
			*deadline = now.Add(time.Millisecond).UTC()
		}
		if err == nil {
			_, err = j.Append(ctx, log, now)
		}
		return err
	})
	if err == nil && created {
		err = e.publish(ctx, j, 0)
	}
	return j, created, err
}

// latest returns the latest drain of the very same target, open or not, or nil.
func (e *Engine) latest(ctx context.Context, opened events.Opened) (*journal.Journal, error) {
	if j, err := e.holder(ctx, opened); j != nil || err != nil {
		return j, err
	}
	return e.retired(ctx, opened)
}

// retired returns the drain that the target's next one inherits from, or nil. Its log may be damaged.
func (e *Engine) retired(ctx context.Context, opened events.Opened) (last *journal.Journal, _ error) {
	ids, err := e.Store.Retired(ctx, opened)
	for _, id := range ids {
		j := journal.New(e.Store, id)
		if err := j.Inspect(ctx, e.Store, opened); err != nil {
			return nil, err
		}
		// A drain that has lost its opening has no UID, and was stored anew after later ones.
		uid := j.Drain.Opened().UID
		if (uid == opened.UID || uid == "" && cmp.Or(j.Loss(), j.Drain.Loss()) != nil) && (last == nil || j.Began().After(last.Began())) {
			last = j
		}
	}
	return last, err
}
