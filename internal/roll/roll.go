// Package roll works through several targets: each one's drain, and the steps around it.
package roll

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/wire"
)

const (
	// resumeWindow is how long an interrupted roll can be resumed. After that the same command is a new one.
	resumeWindow = 7 * 24 * time.Hour
	pollInterval = time.Second
)

// The endings that have an exit code of their own.
var (
	ErrOverdue  = errors.New("--reboot-timeout passed")
	ErrAborted  = errors.New("aborted")
	ErrSetAside = errors.New("set aside, and still to do")
	// ErrTimedOut is what an Operator wraps in the error of a drain that timed out.
	ErrTimedOut = errors.New("the drain timed out")
)

// StoppedError is a fault that stopped a roll after it had set targets aside.
type StoppedError struct{ error }

func (e StoppedError) Unwrap() error { return e.error }

// Plan is what a roll is asked to do.
type Plan struct {
	// Key is the same whenever the same command is typed.
	Key     string
	Site    events.Site
	Request wire.Request
	Targets []events.Target
	// Selection picks the nodes that --max-down counts. With a selector it picked the targets too.
	Selection events.Target
	Terms     events.RollTerms
	// PreDrain, PostDrain and Verify are commands for the Operator's shell, or empty.
	PreDrain, PostDrain, Verify string
	Interval, RebootTimeout     time.Duration
	// Opens, if set, returns when the window next opens, or the zero time while it is open.
	Opens func(now time.Time) time.Time
	// Restart does every target, whatever an interrupted run finished.
	Restart bool
	// Recorded is set if others can see the roll. Without it, only the drains' logs say what was done.
	Recorded bool
}

// Operator is whoever typed the command. Hooks run there, and nowhere else.
type Operator interface {
	// Open starts or joins a drain, and Follow shows it to its end. That returns nil only if it is complete.
	Open(ctx context.Context, request wire.Request) (wire.Reply, error)
	Follow(ctx context.Context, request wire.Request, reply wire.Reply) error
	// Shell runs a hook for a target.
	Shell(ctx context.Context, command string, target events.RollTarget) error
	// Say tells of the roll itself, and Name returns a target as it is told.
	Say(line string)
	Name(target events.Target) string
}

// Roll is one command's work on its targets.
type Roll struct {
	Plan
	Service  wire.Service
	Book     *Book
	Operator Operator
	// Load reads a drain as it stands now.
	Load func(ctx context.Context, id string) (*journal.Journal, error)
	// Auditor is opened only if there may be something to resume.
	Auditor func() (wire.Auditor, error)

	id, run, rehearsal string
	waits              waits
}

func (r *Roll) sayf(format string, args ...any) { r.Operator.Say(fmt.Sprintf(format, args...)) }

// RequestFor returns the request for the target at that index.
func (r *Roll) RequestFor(i int) wire.Request {
	request := r.Request
	request.Target = r.Targets[i]
	// The next node must not lose its workloads while this one's are still missing.
	if request.Target.Kind.IsMachine() && i < len(r.Targets)-1 && !slices.Contains(request.Named, "wait-replacements") {
		request.Policy.WaitReplacements, request.Policy.Reopens = true, r.Terms.Restore && r.Recorded
	}
	return request
}

// Rehearse returns the forecast of the target at that index, with those before it that would still be closed.
func (r *Roll) Rehearse(ctx context.Context, i int) (wire.Forecast, error) {
	request, closed := r.RequestFor(i), r.Targets[:i]
	if r.Terms.Restore {
		closed = closed[max(i-r.Terms.AtOnce+1, 0):]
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

// Vet shows each target's forecast, and fails at the first that would be refused.
func (r *Roll) Vet(ctx context.Context, show func(wire.Forecast) error) error {
	for i := range r.Targets {
		forecast, err := r.vet(ctx, i)
		if err == nil {
			err = show(forecast)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Roll) vet(ctx context.Context, i int) (wire.Forecast, error) {
	forecast, err := r.Service.Predict(ctx, r.RequestFor(i))
	if err == nil {
		err = forecast.Refusal()
	}
	return forecast, err
}

// Run works until every target is finished, or something stops the roll.
func (r *Roll) Run(parent context.Context) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	r.run = rand.Text()
	targets, err := r.attach(ctx)
	if err != nil {
		return err
	}
	var lease sync.WaitGroup
	lease.Go(func() { r.keepLease(ctx, stop) })
	if err = r.taint(ctx, targets, true); err == nil {
		err = r.work(ctx, targets)
	}
	if ctx.Err() == nil {
		err = r.end(ctx, err)
	} else if parent.Err() == nil {
		err = context.Cause(ctx)
	} else if err = cmp.Or(err, ctx.Err()); r.Recorded {
		r.sayf("detached from roll %s; the same command resumes it, and allclear roll abort ends it", r.id)
	}
	stop(nil)
	lease.Wait()
	if !errors.Is(err, fsm.ErrSuperseded) {
		r.leave(context.WithoutCancel(ctx), targets)
	}
	return err
}

// work begins each target as soon as the rules admit it. It returns the first error, once all that have begun are through.
func (r *Roll) work(ctx context.Context, targets []events.RollTarget) (first error) {
	var queue []int
	running, ended := 0, make(chan error)
	admitting, stopAdmitting := context.WithCancel(ctx)
	defer stopAdmitting()
	start := func(i int, target events.RollTarget) {
		running++
		go func() {
			err := (&targetRun{roll: r, index: i, RollTarget: target}).run(ctx)
			if err != nil {
				stopAdmitting()
			} else if r.Interval > 0 && r.hasPending() {
				pace.Pause(admitting, r.Interval)
			}
			ended <- err
		}()
	}
	for i, target := range targets {
		if fsm.Begun(target.Step) {
			start(i, target)
		} else if target.Step == events.StepPending {
			queue = append(queue, i)
		} else if target.Step == events.StepDone {
			r.sayf("%s was finished by an interrupted run, in drain %s; --restart would do it again", r.Operator.Name(target.Target), target.Drain)
		}
	}
	for {
		var again <-chan time.Time
		if len(queue) > 0 && admitting.Err() == nil && running < r.Terms.AtOnce {
			switch target, admitted, err := r.admit(ctx, queue[0]); {
			case err != nil:
				first = cmp.Or(first, err)
				stopAdmitting()
			case admitted:
				start(queue[0], target)
				queue = queue[1:]
				continue
			default:
				again = time.After(pollInterval)
			}
		}
		if running == 0 && again == nil {
			return first
		}
		select {
		case <-again:
		case err := <-ended:
			running, first = running-1, cmp.Or(first, err)
		}
	}
}

// current returns the roll as this command last read it.
func (r *Roll) current() *fsm.Roll {
	r.Book.mu.Lock()
	defer r.Book.mu.Unlock()
	return r.Book.rolls.Get(r.id).Clone()
}

func (r *Roll) hasPending() bool { return r.current().Tally(events.StepPending) > 0 }

// admit begins the target if the rules allow. The nodes are read after the log, so whatever another roll has done
// since then shows in one of them, or fails the write.
func (r *Roll) admit(ctx context.Context, i int) (target events.RollTarget, admitted bool, err error) {
	var waitsFor string
	err = r.decide(ctx, func(own *fsm.Roll) (*events.RollEvent, error) {
		if target, waitsFor = own.Targets[i], ""; fsm.Begun(target.Step) {
			return nil, nil
		} else if own.State.Ended() {
			return nil, endOf(own)
		}
		fleet := fsm.Fleet{Attached: r.Book.attached(), Nodes: map[string]fsm.FleetNode{}}
		if err := r.repeats(target); err != nil {
			return nil, err
		}
		if r.Opens != nil {
			if at := r.Opens(time.Now()); !at.IsZero() {
				fleet.Shut = "the window, which opens " + at.Format("Mon 2006-01-02 15:04 MST")
			}
		}
		if waitsFor = r.Book.rolls.Admits(own, i, fleet); waitsFor == "" && r.Terms.MaxDown > 0 {
			machines, err := r.Service.Machines(ctx, wire.Request{Target: r.Selection})
			for _, machine := range machines {
				fleet.Nodes[machine.UID] = fsm.FleetNode{Name: r.Operator.Name(machine.Target), Down: machine.Closed || !machine.Ready}
			}
			if waitsFor = r.Book.rolls.Admits(own, i, fleet); err != nil {
				waitsFor = "the list of nodes, which --max-down needs: " + err.Error()
			}
		}
		if waitsFor != "" {
			return nil, nil
		}
		target.Step, target.Error = events.StepDrain, ""
		return &events.RollEvent{Change: events.RollProgress, From: i, Targets: []events.RollTarget{target}}, nil
	})
	r.waitFor(admission, waitsFor)
	return target, err == nil && waitsFor == "", err
}

// repeats fails if another command is about to run, or has just run, this one's hook on the target. The book must be held.
func (r *Roll) repeats(target events.RollTarget) error {
	other, step := r.Book.rolls.Handler(&fsm.Roll{ID: r.id, Terms: r.Terms}, target.UID, r.Book.attached())
	if other == nil || r.PostDrain == "" || other.Terms.PostDrain != r.Terms.PostDrain || target.Step != events.StepPending {
		return nil
	}
	return fmt.Errorf("%s is in the step %s of roll %s, which runs the same hook", r.Operator.Name(target.Target), step, other.ID)
}

func endOf(own *fsm.Roll) error {
	if own.State == events.RollAborted {
		return fmt.Errorf("roll %s was %w %s", own.ID, ErrAborted, own.Reason)
	}
	return fmt.Errorf("roll %s is %s: %s", own.ID, own.State, own.Reason)
}

// end logs the outcome. An abort outranks what came of the targets that had begun.
func (r *Roll) end(ctx context.Context, fault error) (outcome error) {
	err := r.decide(ctx, func(own *fsm.Roll) (*events.RollEvent, error) {
		var aside []string
		for _, target := range own.Targets {
			if target.Step == events.StepSetAside {
				aside = append(aside, r.Operator.Name(target.Target))
			}
		}
		if outcome = fault; len(aside) > 0 {
			if outcome = fmt.Errorf("%w: %s", ErrSetAside, strings.Join(aside, ", ")); fault != nil {
				outcome = StoppedError{errors.Join(fault, outcome)}
			}
		}
		switch {
		case own.State == events.RollAborted && !errors.Is(fault, ErrAborted):
			outcome = errors.Join(endOf(own), outcome)
			fallthrough
		case own.State.Ended():
			return nil, nil
		case outcome == nil:
			return &events.RollEvent{Change: events.RollFinish}, nil
		}
		return &events.RollEvent{Change: events.RollFail, Reason: fmt.Sprintf("%.1000s", strings.ReplaceAll(outcome.Error(), "\n", "; "))}, nil
	})
	own := r.current()
	if left := own.Tally(events.StepPending); own.State == events.RollFailed && left > 0 {
		r.sayf("stopped with %d of %d targets not started; the same command resumes", left, len(own.Targets))
	} else if own.State == events.RollComplete || own.State == events.RollAborted {
		err = cmp.Or(err, r.closeNotes(ctx, own.Targets))
	}
	if own.State == events.RollComplete && r.Recorded && len(own.Targets) > 1 {
		r.sayf("roll %s complete: %d of %d done", r.id, len(own.Targets), len(own.Targets))
	}
	return cmp.Or(outcome, err)
}
