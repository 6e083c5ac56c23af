package roll

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

const (
	// readInterval is how often the roll's log is read for people's orders.
	readInterval = time.Second
	// lastWrites is how long an interrupted command has to log what it had done.
	lastWrites = 5 * time.Second
)

// Drive works until every target is finished, or something stops the roll. It shows how the roll stands before it returns.
func (r *Roll) Drive(ctx context.Context, show func(projectors.RollStatus)) error {
	var b beginning
	err := journal.Decide(ctx, func() (err error) {
		b, err = r.begin(ctx)
		return err
	})
	if err != nil {
		return err
	}
	r.sayBeginning(b)
	if b.how != fsm.StartDone {
		err = r.newDriver(b).drive(ctx)
	}
	show(projectors.StatusOfRoll(r.Rolls.Cluster, b.roll))
	if err != nil {
		return err
	}
	return r.report(ctx, b.roll)
}

func (r *Roll) sayBeginning(b beginning) {
	status := projectors.StatusOfRoll(r.Rolls.Cluster, b.roll)
	switch {
	case b.how == fsm.StartDone:
		r.sayf("roll %s is complete already, so nothing is done; --restart would do every target again", status.ID)
		return
	case b.how == fsm.StartAttached && !r.Unrecorded:
		r.sayf("resumed roll %s: %d of %d done", status.ID, status.Done, status.Total)
	case !r.Unrecorded:
		r.sayf("roll %s: %d of %d done", status.ID, status.Done, status.Total)
	}
	for _, target := range status.Targets {
		if target.Step == events.StepDone {
			r.sayf("%s was finished by an interrupted run, in drain %s; --restart would do it again", r.Describe(target.Target), target.Drain)
		}
	}
}

// report is the command's last act. One that is interrupted before it leaves the same command nothing to do but say
// that the roll is complete.
func (r *Roll) report(ctx context.Context, roll *fsm.RollMachine) error {
	if err := ctx.Err(); err != nil || roll.Reported {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if r.Unrecorded {
		return r.closeNotes(ctx, roll.Targets)
	}
	fact := events.RollFact{Type: events.RollReport}
	err := r.Rolls.append(ctx, roll, fact)
	if errors.Is(err, wire.ErrConflict) {
		err = r.Rolls.Amend(ctx, roll.ID, func(latest *fsm.RollMachine) (events.RollFact, bool) { return fact, !latest.Reported })
	}
	return err
}

// driver carries facts and results between one RollRun and the world. Only drive's goroutine touches the run.
type driver struct {
	*Roll
	id    string
	roll  *fsm.RollMachine
	run   *fsm.RollRun
	lease lease

	results chan fsm.RollResult
	stops   map[int]context.CancelCauseFunc
	// opened holds, by the target's index, the drain that is to be followed.
	opened sync.Map
	readAt time.Time
	// interruption is nil once the run knows of it.
	interruption <-chan struct{}
	// outage is why the log cannot be reached.
	outage string
}

func (r *Roll) newDriver(b beginning) *driver {
	now := r.Rolls.Clock.Wall()
	return &driver{
		Roll: r, id: b.roll.ID, roll: b.roll, run: fsm.NewRollRun(b.roll, r.RollCommand, b.debts, now), readAt: now,
		results: make(chan fsm.RollResult), stops: map[int]context.CancelCauseFunc{},
	}
}

func (d *driver) drive(ctx context.Context) error {
	logging, stopLogging := pace.Outlast(ctx, lastWrites)
	defer stopLogging()
	leave := d.keepLease(logging)
	defer leave()
	d.interruption = ctx.Done()
	for {
		d.noticeInterruption(ctx)
		if err := d.log(logging); err != nil {
			return d.breakOff(ctx, err)
		}
		work := d.run.Next(d.Rolls.Clock.Wall())
		d.carryOut(ctx, work)
		if work.Done {
			return work.Outcome
		}
		d.await(ctx, work.WakeAt)
	}
}

// log reads what others have written, and stores what the run has not. An outage, which a roll may itself cause,
// is only noted: the run decides nothing until its facts are stored.
func (d *driver) log(ctx context.Context) error {
	err := journal.Decide(ctx, func() error { return d.logOnce(ctx) })
	if err == nil {
		d.outage = ""
		return nil
	}
	refused := port.IsPermanent(err) || errors.As(err, new(*wire.UsageError)) || errors.Is(err, wire.ErrUnknownRoll)
	if refused || ctx.Err() != nil {
		return err
	}
	outage := "the log of the roll: " + err.Error()
	if outage != d.outage {
		d.sayf("waiting for %s", outage)
	}
	d.outage = outage
	return nil
}

func (d *driver) logOnce(ctx context.Context) error {
	if d.Rolls.Clock.Since(d.readAt) >= readInterval {
		if err := d.Rolls.readOn(ctx, d.id, d.roll, d.run.Apply); err != nil {
			return err
		}
		d.readAt = d.Rolls.Clock.Wall()
	}
	for {
		fact, unlogged := d.run.Unlogged(d.Rolls.Clock.Wall())
		if !unlogged {
			return nil
		}
		if err := d.Rolls.Log.AppendFact(ctx, fact); err != nil {
			d.readAt = time.Time{} // it may have been stored, or another's has
			return err
		}
		if err := d.run.Apply(fact); err != nil {
			return port.Permanent(err)
		}
		d.note(ctx, d.roll, fact)
	}
}

func (d *driver) carryOut(ctx context.Context, work fsm.RollWork) {
	for _, line := range work.Say {
		d.Operator.Say(line)
	}
	for _, id := range work.Stop {
		if stop, runs := d.stops[id]; runs {
			stop(ErrOvertaken)
		}
	}
	for _, task := range work.Start {
		parent := ctx
		if task.Kind == fsm.TaskUntaint { // it is what an interrupted command still does
			parent = context.WithoutCancel(ctx)
		}
		taskCtx, stop := context.WithCancelCause(parent)
		d.stops[task.ID] = stop
		go func() { d.results <- d.do(taskCtx, task) }()
	}
	if d.outage != "" {
		work.Waits = append(work.Waits, d.outage)
	}
	d.lease.show(work.Waits, work.Stalled)
}

// await returns once there is something new. No result is taken while a fact is unlogged, since it may build on that.
func (d *driver) await(ctx context.Context, wakeAt time.Time) {
	results := d.results
	_, unlogged := d.run.Unlogged(d.Rolls.Clock.Wall())
	if unlogged && d.outage == "" {
		return
	}
	if unlogged {
		results = nil
	}
	timer := time.NewTimer(wakeAt.Sub(d.Rolls.Clock.Wall()))
	defer timer.Stop()
	select {
	case <-d.interruption:
	case <-timer.C:
	case result := <-results:
		d.noticeInterruption(ctx) // the same signal may be why a hook has failed
		d.run.Report(result, d.Rolls.Clock.Wall())
		d.stops[result.Task.ID](nil)
		delete(d.stops, result.Task.ID)
	}
}

func (d *driver) noticeInterruption(ctx context.Context) {
	if ctx.Err() != nil {
		d.run.Interrupt()
		d.interruption = nil
	}
}

// breakOff ends every task of a command that can no longer log.
func (d *driver) breakOff(ctx context.Context, err error) error {
	for _, stop := range d.stops {
		stop(ErrOvertaken)
	}
	for range d.stops {
		<-d.results
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("the log of roll %s: %w", d.id, err)
}
