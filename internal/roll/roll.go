// Package roll works through several targets: each one's drain, and the hooks around it.
package roll

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/wire"
)

// resumeWindow is how long an interrupted roll can be resumed. After that the same command is a new one.
const resumeWindow = 7 * 24 * time.Hour

// Plan is what a roll is asked to do.
type Plan struct {
	// Key is the same whenever the same command is typed.
	Key     string
	Request wire.Request
	Targets []events.Target
	AtOnce  int
	// PreDrain and PostDrain are commands for the Operator's shell, or empty.
	PreDrain, PostDrain     string
	Interval, RebootTimeout time.Duration
	Restore, ExpectReboot   bool
	// Restart does every target, whatever an interrupted run finished.
	Restart bool
}

// Operator is whoever typed the command. Hooks run there, and nowhere else.
type Operator interface {
	// Open starts or joins a drain, and Follow shows it to its end. That returns nil only if it is complete.
	Open(ctx context.Context, request wire.Request) (wire.Reply, error)
	Follow(ctx context.Context, request wire.Request, reply wire.Reply) error
	// Shell runs a hook for the drain's target.
	Shell(ctx context.Context, command string, drain events.Opened) error
	// Say tells of the roll itself, and Name returns a target as it is told.
	Say(line string)
	Name(target events.Target) string
}

// Roll is one command's work on its targets.
type Roll struct {
	Plan
	Service  wire.Service
	Operator Operator
	// Load reads a drain as it stands now.
	Load func(ctx context.Context, id string) (*journal.Journal, error)
	// Auditor is opened only if there is something to resume.
	Auditor func() (wire.Auditor, error)

	rehearsal string
}

func (r *Roll) sayf(format string, args ...any) { r.Operator.Say(fmt.Sprintf(format, args...)) }

// RequestFor returns the request for the target at that index.
func (r *Roll) RequestFor(i int) wire.Request {
	request := r.Request
	request.Target = r.Targets[i]
	// The next node must not lose its workloads while this one's are still missing.
	if request.Target.Kind.IsMachine() && i < len(r.Targets)-1 && !slices.Contains(request.Named, "wait-replacements") {
		request.Policy.WaitReplacements = true
	}
	return request
}

// Rehearse returns the forecast of the target at that index, with those before it that would still be closed.
func (r *Roll) Rehearse(ctx context.Context, i int) (wire.Forecast, error) {
	request, closed := r.RequestFor(i), r.Targets[:i]
	if r.Restore {
		closed = closed[max(i-r.AtOnce+1, 0):]
	}
	r.rehearsal = cmp.Or(r.rehearsal, rand.Text())
	request.Rehearsal = &wire.Rehearsal{ID: r.rehearsal}
	for _, target := range closed {
		if target.Kind == events.KindNode {
			request.Rehearsal.After = append(request.Rehearsal.After, target.Name)
		}
	}
	return r.Service.Predict(ctx, request)
}

// followsUp reports whether anything is done to a target after its drain.
func (r *Roll) followsUp() bool {
	return r.PostDrain != "" || r.Restore || r.ExpectReboot
}

// Vet shows each target's forecast, and fails at the first that would be refused.
func (r *Roll) Vet(ctx context.Context, show func(wire.Forecast) error) error {
	return r.vet(ctx, r.newRuns(), show)
}

func (r *Roll) newRuns() []*targetRun {
	runs := make([]*targetRun, len(r.Targets))
	for i := range runs {
		runs[i] = &targetRun{roll: r}
	}
	return runs
}

// vet makes every target's refusals come before any target is changed.
func (r *Roll) vet(ctx context.Context, runs []*targetRun, show func(wire.Forecast) error) error {
	for i, run := range runs {
		if run.drained() {
			continue
		}
		forecast, err := r.Service.Predict(ctx, r.RequestFor(i))
		if err == nil {
			err = forecast.Refusal()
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
func (r *Roll) recall(ctx context.Context, runs []*targetRun) error {
	if !r.followsUp() {
		return nil
	}
	auditor, err := r.Auditor()
	if err != nil {
		return err
	}
	ids, _, err := wire.FindAll(ctx, auditor, wire.Query{Batch: r.Key, Since: time.Now().Add(-resumeWindow)})
	if err != nil || len(ids) == 0 {
		return err
	}
	for i, run := range runs {
		// By UID, so that a namesake in another cluster, or a replaced node, is not taken for finished.
		forecast, err := r.Service.Predict(ctx, wire.Request{Target: r.Targets[i]})
		if err != nil {
			return err
		}
		run.uid = forecast.UID
	}
	for _, id := range slices.Backward(ids) {
		j, err := r.Load(ctx, id)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(runs, func(t *targetRun) bool { return t.uid == j.Drain.Opened().UID }); i >= 0 {
			runs[i].remember(j)
		}
	}
	if r.Restart {
		return r.forget(ctx, runs)
	}
	return nil
}

// forget closes the roll in each drain's log, so that the same command starts afresh.
func (r *Roll) forget(ctx context.Context, runs []*targetRun) error {
	for _, run := range runs {
		if len(run.done) > 0 {
			if err := run.note(ctx, events.Hook{Stage: events.BatchClosed}); err != nil {
				return err
			}
			run.done = nil
		}
	}
	return nil
}

// Run works until every target is finished, or one stops the roll.
func (r *Roll) Run(ctx context.Context) error {
	runs := r.newRuns()
	if err := r.recall(ctx, runs); err != nil {
		return err
	}
	if len(r.Targets) > 1 {
		if err := r.vet(ctx, runs, func(wire.Forecast) error { return nil }); err != nil {
			return err
		}
	}
	var (
		mu      sync.Mutex
		next    int
		first   error
		workers sync.WaitGroup
	)
	// take returns the next target, unless the roll has stopped.
	take := func(outcome error, peek bool) (int, bool) {
		mu.Lock()
		defer mu.Unlock()
		if first == nil {
			first = outcome
		}
		i, more := next, first == nil && next < len(r.Targets) && ctx.Err() == nil
		if more && !peek {
			next++
		}
		return i, more
	}
	for range r.AtOnce {
		workers.Go(func() {
			for i, more := take(nil, false); more; i, more = take(nil, false) {
				skipped := runs[i].finished()
				if _, more := take(runs[i].run(ctx, r.RequestFor(i)), true); more && !skipped {
					pace.Pause(ctx, r.Interval)
				}
			}
		})
	}
	workers.Wait()
	if first == nil && next < len(r.Targets) {
		first = errors.New("interrupted") // never success with targets left
	}
	if first != nil {
		if left := len(r.Targets) - next; left > 0 {
			r.sayf("stopped with %d of %d targets not started; the same command resumes", left, len(r.Targets))
		}
		return first
	}
	return r.forget(ctx, runs)
}
