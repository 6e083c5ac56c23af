package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// staleOrders is how long after a drain has ended a change for it may still arrive.
const staleOrders = 1500 * time.Millisecond

// oracle sees every write to the log and to the cluster. It reads logs for what allclear claims, and
// never for what is so.
type oracle struct {
	began time.Time

	mu         sync.Mutex
	drains     []*drain
	steps      []string
	violations []string
	reached    Coverage
	// anyoneVouched is set once a person or a taint has said that a machine is off, or a task gone.
	anyoneVouched bool
}

// drain is what the oracle knows of one. Its times are true ones, which those in the log need not be.
type drain struct {
	*journal.Journal
	openedAt, syncedAt, endedAt time.Time
	hookSucceeded               bool
	// skewed is set if the process that opened it had a wrong clock.
	skewed bool
	// damaged is set once the store has lost some of its records. The journal here still has them.
	damaged, sealed bool
	// reads holds each process's latest final read, and last the one that the drain completed on.
	reads map[*process]*finalRead
	last  *finalRead
	// overruns counts the writers that were stopped at longestLog, or a multiple.
	overruns int
}

// longestLog is far more events than any story makes.
const longestLog = 5000

// finalRead is the truth as a final read began, and as it ended.
type finalRead struct{ before, after model.Truth }

func newOracle() *oracle { return &oracle{began: time.Now(), reached: Coverage{}} }

func (o *oracle) lock() (unlock func()) {
	o.mu.Lock()
	return o.mu.Unlock
}

func (o *oracle) stamp(format string, args ...any) string {
	return fmt.Sprintf("%7.3fs ", time.Since(o.began).Seconds()) + fmt.Sprintf(format, args...)
}

func (o *oracle) note(format string, args ...any) {
	defer o.lock()()
	o.steps = append(o.steps, o.stamp(format, args...))
}

// broken needs the lock.
func (o *oracle) broken(format string, args ...any) {
	o.violations = append(o.violations, o.stamp(format, args...))
}

func (o *oracle) drain(id string) *drain {
	if i := slices.IndexFunc(o.drains, func(d *drain) bool { return d.Drain.Opened().ID == id }); i >= 0 {
		return o.drains[i]
	}
	return nil
}

// earlier returns the drains that the same target had before.
func (o *oracle) earlier(d *drain) []*drain {
	ofAnother := func(other *drain) bool { return other.Drain.Opened().Target.Name != d.Drain.Opened().Target.Name }
	return slices.DeleteFunc(slices.Clone(o.drains[:slices.Index(o.drains, d)]), ofAnother)
}

// ofOtherTargets returns the drains that had ended when this one opened, and were of another target.
func (o *oracle) ofOtherTargets(d *drain) []*drain {
	return slices.DeleteFunc(slices.Clone(o.drains), func(other *drain) bool {
		sameTarget := other.Drain.Opened().Target.Name == d.Drain.Opened().Target.Name
		return sameTarget || other.endedAt.IsZero() || other.endedAt.After(d.openedAt)
	})
}

func (o *oracle) openDrains() (verdicts []events.Verdict) {
	defer o.lock()()
	for _, d := range o.drains {
		if d.endedAt.IsZero() {
			verdicts = append(verdicts, d.Drain.Verdict())
		}
	}
	return verdicts
}

func (o *oracle) vouched() {
	defer o.lock()()
	o.anyoneVouched = true
}

func (o *oracle) hookSucceeded(id string) {
	defer o.lock()()
	o.drain(id).hookSucceeded = true
}

func (o *oracle) read(by *process, id string, read *finalRead) {
	defer o.lock()()
	o.drain(id).reads[by] = read
}

// appended makes a write to the log, so that it sees those that succeed in their order.
func (o *oracle) appended(by *process, id string, lines []byte, write func() (uint64, error)) error {
	defer o.lock()()
	// A loop that writes without a pause would stop the clock, and end only with the memory.
	if d := o.drain(id); d != nil && len(d.Log)/longestLog > d.overruns {
		d.overruns++
		o.broken("%s writes to the log of %s without end: %s", by.name, id, lines)
		return port.Permanent(errors.New("the log is too long"))
	}
	sequence, err := write()
	if err != nil {
		return err
	}
	d := o.drain(id)
	if d == nil {
		d = &drain{Journal: journal.New(nil, id), openedAt: time.Now(), skewed: by.skew != 0, reads: map[*process]*finalRead{}}
		o.drains = append(o.drains, d)
	}
	if d.damaged {
		o.appendedToDamaged(by, d, lines)
		return nil
	}
	seen := len(d.Log)
	if err := d.Take(context.Background(), port.Record{ID: id, Sequence: sequence, Lines: lines}); err != nil || len(d.Log) == seen {
		o.broken("%s stored a record that does not fit the log of %s: %s", by.name, id, lines)
	}
	if seen == 0 && slices.ContainsFunc(o.earlier(d), func(d *drain) bool { return d.endedAt.IsZero() }) {
		o.broken("%s opened %s while another drain of the target was open", by.name, id)
	}
	for _, event := range d.Log[seen:] {
		o.follow(by, d, event)
	}
	if d.endedAt.IsZero() {
		blockers := d.Drain.Blockers()
		if len(blockers) == 0 {
			o.broken("%s is open, and names no blocker", id)
		}
		for _, blocker := range blockers {
			o.reached["blocker "+string(blocker.Reason)] = 1
		}
	}
	return nil
}

func (o *oracle) follow(by *process, d *drain, event events.Event) {
	switch {
	case event.View != nil && event.View.Stale == "" && d.syncedAt.IsZero():
		d.syncedAt = time.Now()
	case event.TakeOver != nil:
		o.reached["drain joined"]++
	case event.Opened != nil && event.Opened.By == noticedBy:
		o.reached["drain noticed"]++
	case event.Decision == nil || !event.Decision.State.Ended():
	case !d.endedAt.IsZero():
		o.broken("%s has a second outcome", d.Drain.Opened().ID)
	default:
		verdict := d.Drain.Verdict()
		d.endedAt = time.Now()
		d.last = d.reads[by]
		o.steps = append(o.steps, o.stamp("%s ends %s: %s %s", by.name, verdict.ID, verdict.State, verdict.Evidence))
		o.reached["outcome "+string(verdict.State)]++
		o.reached["target "+string(verdict.Target.Kind)]++
		if verdict.State == events.Complete {
			o.reached["grade "+string(verdict.Evidence)]++
			if verdict.Heard != "" {
				o.reached["heard "+string(verdict.Heard)]++
			}
			o.judge(verdict.ID+" is complete", d, verdict, verdict.Policy)
		}
	}
}

// succeeded judges a command's exit code 0 by what that command asked for.
func (o *oracle) succeeded(by *process, verdict events.Verdict, asked events.Policy) {
	defer o.lock()()
	o.judge(by.name+" succeeds", o.drain(verdict.ID), verdict, asked)
}

func (o *oracle) judge(claim string, d *drain, verdict events.Verdict, asked events.Policy) {
	if d.last == nil {
		o.broken("%s without a final read", claim)
		return
	}
	c := allClear{verdict: verdict, asked: asked, drain: d, finalRead: *d.last, anyoneVouched: o.anyoneVouched, earlier: o.earlier(d), others: o.ofOtherTargets(d)}
	for _, fault := range c.faults() {
		o.broken("%s, but %s", claim, fault)
	}
}

// changed judges a write to the cluster.
func (o *oracle) changed(ctx context.Context, change model.Change) {
	defer o.lock()()
	o.steps = append(o.steps, o.stamp("the cluster is told to %s %s", change.Kind, change.UID+change.Node))
	o.reached["change "+change.Kind]++
	if undo, isUndo := ctx.Value(undoKey{}).(undoing); isUndo {
		o.undone(undo, change)
		return
	}
	intends := func(d *drain) bool {
		return slices.ContainsFunc(d.Log, func(e events.Event) bool {
			if e.Action == nil || e.Action.Stage != events.ActionIntended || e.Action.UID != change.UID {
				return false
			}
			return string(e.Action.Kind) == change.Kind || change.Kind == "put back" && e.Action.Of == events.ActionDetach
		})
	}
	id, _ := ctx.Value(drainKey{}).(string)
	switch d := o.drain(id); {
	case change.Kind == "taint": // a roll's, and no drain's
	case d == nil || !intends(d):
		o.broken("the cluster was changed with no intent in the log: %+v", change)
	case !d.endedAt.IsZero() && time.Since(d.endedAt) > staleOrders:
		o.broken("the cluster was changed %s after %s had ended: %+v", time.Since(d.endedAt), id, change)
	case isGentle(d.Drain.Opened().Policy) && change.Hurts != "" && !o.anyoneVouched:
		o.broken("the gentle drain %s hurt someone: %+v", id, change)
	case d.Drain.Opened().Policy.PreDrain && !d.hookSucceeded:
		o.broken("the cluster was changed before the pre-drain hook of %s had succeeded: %+v", id, change)
	}
}

func isGentle(policy events.Policy) bool { return policy.Gentle || policy.Guard.Gentle }

// undone judges a write that is made to undo a change, an eviction included.
func (o *oracle) undone(undo undoing, change model.Change) {
	intends := func(e events.Event) bool {
		if e.Action == nil || e.Action.Stage != events.ActionIntended {
			return false
		}
		return e.Action.Of == undo.change.Kind && e.Action.UID == change.UID
	}
	d := o.drain(undo.drain)
	switch {
	case d == nil && undo.change.Kind == events.ActionClose && o.lacksSoundLog():
		return // restore then goes by the cluster alone
	case d != nil && d.damaged:
		return // the oracle's copy takes no more events
	case d == nil || !slices.ContainsFunc(d.Log, intends):
		o.broken("a change was undone with no intent in the log: %+v", change)
	}
}

func (o *oracle) lacksSoundLog() bool {
	return len(o.drains) == 0 || slices.ContainsFunc(o.drains, func(d *drain) bool { return d.damaged })
}

// Result is what came of one world.
type Result struct {
	Drains     int
	Reached    Coverage
	Violations []string
	// Transcript holds the steps and the logs, if there are violations.
	Transcript string
}

func (o *oracle) result() Result {
	defer o.lock()()
	result := Result{Drains: len(o.drains), Reached: o.reached, Violations: o.violations}
	if len(o.violations) > 0 {
		result.Transcript = o.transcript()
	}
	return result
}

func (o *oracle) transcript() string {
	text := bytes.NewBufferString("steps:\n" + strings.Join(o.steps, "\n") + "\n")
	for _, d := range o.drains {
		text.WriteString("\nlog:\n")
		_ = events.WriteLog(text, d.Log) // these events were read from JSON
	}
	return text.String()
}
