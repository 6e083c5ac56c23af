package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/digest"
	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/wire"
)

// batchMemory is how long an interrupted batch can be resumed. After that the same command is a new one.
const batchMemory = 7 * 24 * time.Hour

// batch is one drain command's work on its targets.
type batch struct {
	*app
	flags   *drainFlags
	session *session
	request wire.Request
	targets []events.Target
	atOnce  int
	// id is the same whenever the same command is typed.
	id string
	// turns holds, by target, what has been done to it.
	turns []*turn
}

func (a *app) newBatch(ctx context.Context, args []string, flags *drainFlags, intent intent) (*batch, error) {
	b := &batch{app: a, flags: flags}
	flags.terms.policy.PreDrain = flags.preDrain != ""
	var err error
	if b.request, err = flags.terms.request(); err != nil {
		return nil, err
	}
	if _, err := flags.atOnce(1); err != nil {
		return nil, err
	}
	if flags.interval < 0 || flags.rebootTimeout < 0 {
		return nil, wire.Usagef("--interval and --reboot-timeout cannot be negative")
	}
	if flags.naming.old {
		return nil, wire.Usagef("--old only waits: use allclear wait")
	}
	machines, bySelector := machineSelection(args, &flags.naming)
	if !bySelector {
		if b.targets, err = a.targets(args, &flags.naming); err != nil {
			return nil, err
		}
	}
	if b.session, err = a.connect(ctx, intent); err != nil {
		return nil, err
	}
	if bySelector {
		if b.targets, err = a.selectMachines(ctx, b.session, machines, &flags.naming); err != nil {
			return nil, err
		}
	}
	if flags.expectReboot && slices.ContainsFunc(b.targets, func(t events.Target) bool { return !t.Kind.IsMachine() }) {
		return nil, wire.Usagef("--expect-reboot needs whole nodes")
	}
	parts := []string{a.cluster, flags.naming.selector, flags.preDrain, flags.postDrain, fmt.Sprint(flags.restore, flags.expectReboot)}
	for _, target := range b.targets {
		if b.turns = append(b.turns, &turn{batch: b}); !bySelector {
			parts = append(parts, render.Target(target))
		}
	}
	b.id = digest.Of(parts...)
	b.atOnce, err = flags.atOnce(len(b.targets))
	return b, err
}

func (b *batch) requestFor(i int) wire.Request {
	request := b.request
	request.Target = b.targets[i]
	// The next node must not lose its workloads while this one's are still missing.
	if request.Target.Kind.IsMachine() && i < len(b.targets)-1 && !slices.Contains(request.Named, "wait-replacements") {
		request.Policy.WaitReplacements = true
	}
	return request
}

// followsUp reports whether anything is done to a target after its drain.
func (b *batch) followsUp() bool {
	return b.flags.postDrain != "" || b.flags.restore || b.flags.expectReboot
}

// vet makes every target's refusals come before any target is changed.
func (b *batch) vet(ctx context.Context, show func(wire.Forecast) error) error {
	for i, turn := range b.turns {
		if turn.drained() {
			continue
		}
		forecast, err := b.session.service.Check(ctx, b.requestFor(i))
		if err == nil {
			err = engine.Refusal(forecast)
		}
		if err == nil {
			err = show(forecast)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recall finds what an interrupted run did. Without follow-up there is nothing to recall: each
// target is drained again, which is quick, and speaks for now.
func (b *batch) recall(ctx context.Context) error {
	if !b.followsUp() {
		return nil
	}
	auditor, err := b.auditor(b.session)
	if err != nil {
		return err
	}
	ids, _, err := wire.FindAll(ctx, auditor, wire.Query{Batch: b.id, Since: time.Now().Add(-batchMemory)})
	if err != nil || len(ids) == 0 {
		return err
	}
	for i, turn := range b.turns {
		// By UID, so that a namesake in another cluster, or a replaced node, is not taken for finished.
		forecast, err := b.session.service.Check(ctx, wire.Request{Target: b.targets[i]})
		if err != nil {
			return err
		}
		turn.uid = forecast.UID
	}
	for _, id := range slices.Backward(ids) {
		j, err := b.session.load(ctx, id)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(b.turns, func(t *turn) bool { return t.uid == j.Drain.Opened().UID }); i >= 0 {
			b.turns[i].remember(j)
		}
	}
	if b.flags.restart {
		return b.forget(ctx)
	}
	return nil
}

// forget closes the batch in each drain's log, so that the same command starts afresh.
func (b *batch) forget(ctx context.Context) error {
	for _, turn := range b.turns {
		if len(turn.done) > 0 {
			if err := turn.note(ctx, events.Hook{Stage: events.BatchClosed}); err != nil {
				return err
			}
			turn.done = nil
		}
	}
	return nil
}

func (b *batch) run(ctx context.Context) error {
	if err := b.recall(ctx); err != nil {
		return err
	}
	if len(b.targets) > 1 {
		if err := b.vet(ctx, func(wire.Forecast) error { return nil }); err != nil {
			return err
		}
	}
	var (
		mu      sync.Mutex
		next    int
		first   error
		workers sync.WaitGroup
	)
	// take returns the next target, unless the batch has stopped.
	take := func(outcome error, peek bool) (int, bool) {
		mu.Lock()
		defer mu.Unlock()
		if first == nil {
			first = outcome
		}
		i, more := next, first == nil && next < len(b.targets) && ctx.Err() == nil
		if more && !peek {
			next++
		}
		return i, more
	}
	for range b.atOnce {
		workers.Go(func() {
			for i, more := take(nil, false); more; i, more = take(nil, false) {
				skipped := b.turns[i].finished()
				if _, more := take(b.turns[i].run(ctx, b.requestFor(i)), true); more && !skipped {
					pace.Pause(ctx, b.flags.interval)
				}
			}
		})
	}
	workers.Wait()
	if first == nil && next < len(b.targets) {
		first = errors.New("interrupted") // never success with targets left
	}
	if first != nil {
		if left := len(b.targets) - next; left > 0 {
			render.Linef(b.stderr, "stopped with %d of %d targets not started; the same command resumes", left, len(b.targets))
		}
		return first
	}
	return b.forget(ctx)
}
