package roll

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

// The keys of the waits that belong to no target.
const (
	admission = -1 - iota
	storeOutage
)

// waits holds what the command is waiting for, by the index of the target.
type waits struct {
	mu    sync.Mutex
	lines map[int]string
	beat  int
}

// showWait puts a wait in the roll's status, or with no text takes it out. It reports whether that is news.
func (r *Roll) showWait(key int, what string) bool {
	r.waits.mu.Lock()
	defer r.waits.mu.Unlock()
	if r.waits.lines == nil {
		r.waits.lines = map[int]string{}
	}
	news := r.waits.lines[key] != what
	if r.waits.lines[key] = what; what == "" {
		delete(r.waits.lines, key)
	}
	return news
}

// waitFor tells the operator too.
func (r *Roll) waitFor(key int, what string) {
	if r.showWait(key, what) && what != "" {
		r.sayf("waiting for %s", what)
	}
}

func (r *Roll) renew(ctx context.Context) error {
	const most = 20
	r.waits.mu.Lock()
	r.waits.beat++
	lease := wire.RollLease{Roll: r.id, Run: r.run, Beat: r.waits.beat}
	for _, key := range slices.Sorted(maps.Keys(r.waits.lines))[:min(len(r.waits.lines), most)] {
		lease.WaitsFor = append(lease.WaitsFor, fmt.Sprintf("%.1000s", r.waits.lines[key]))
	}
	r.waits.mu.Unlock()
	return r.Book.Renew(ctx, lease)
}

// keepLease stops the command, with its hooks, once another has taken the roll over.
func (r *Roll) keepLease(ctx context.Context, stop context.CancelCauseFunc) {
	var renewals sync.WaitGroup
	defer renewals.Wait()
	renewals.Go(func() { // apart, since a read can wait behind a slow cluster
		for pace.Pause(ctx, pollInterval) {
			_ = r.renew(ctx) // the next write of the log reports an outage
		}
	})
	for pace.Pause(ctx, pollInterval) {
		if err := r.decide(ctx, func(*fsm.Roll) (*events.RollEvent, error) { return nil, nil }); errors.Is(err, fsm.ErrSuperseded) {
			stop(err)
		}
	}
}

// decide is Book.decide for this command's own roll. It outlasts an outage of the store, which a roll may itself cause.
func (r *Roll) decide(ctx context.Context, choose func(own *fsm.Roll) (*events.RollEvent, error)) error {
	for {
		var refusal error
		err := r.Book.decide(ctx, func() (event *events.RollEvent, _ error) {
			if own := r.Book.rolls.Get(r.id); own == nil || own.Run != r.run {
				refusal = fsm.ErrSuperseded
			} else if event, refusal = choose(own); event != nil {
				event.Roll, event.Run, event.By = r.id, r.run, r.Request.By
			}
			return event, refusal
		})
		if err == nil || refusal != nil || port.IsPermanent(err) || errors.As(err, new(*wire.UsageError)) || ctx.Err() != nil {
			r.waitFor(storeOutage, "")
			return err
		}
		r.waitFor(storeOutage, "the log of rolls: "+err.Error())
		pace.Pause(ctx, pollInterval)
	}
}

// leave takes the taints off, and gives the lease up.
func (r *Roll) leave(ctx context.Context, targets []events.RollTarget) {
	if err := r.taint(ctx, targets, false); err != nil {
		r.sayf("%v; allclear roll abort %s tries again", err, r.id)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = r.Book.Renew(ctx, wire.RollLease{Roll: r.id}) // or it runs out
}

func (r *Roll) taint(ctx context.Context, targets []events.RollTarget, on bool) error {
	if !r.Terms.Taints {
		return nil
	}
	return SetTaints(ctx, r.Service, r.id, targets, on)
}

// SetTaints puts a roll's taint on the nodes that it has yet to begin, or takes it off all.
func SetTaints(ctx context.Context, service wire.Service, id string, targets []events.RollTarget, on bool) (first error) {
	for _, target := range targets {
		if target.Target.Kind != events.KindNode || on && target.Step != events.StepPending {
			continue
		}
		if _, err := service.Tell(ctx, wire.Word{Taint: &wire.Taint{Node: target.Target.Name, Roll: id, On: on}}); err != nil && first == nil {
			first = fmt.Errorf("the roll's taint on %s: %w", target.Target, err)
		}
	}
	return first
}
