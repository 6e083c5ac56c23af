package fsm

import (
	"cmp"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// A drain takes over what earlier ones could not prove stopped, so that a retry does not complete on an empty
// scope. What they proved stays proven. That a machine was off is not handed on: nothing watched for
// the heartbeat that would void it.

const (
	// presumedEarlier is stored as a workload's reason for being ignored, so it must not be reworded.
	presumedEarlier = "presumed stopped by an earlier drain"
	// retryWindow is how long after a drain the next is taken for a retry of it.
	retryWindow = 24 * time.Hour
)

// Past is an earlier drain as the store has it.
type Past struct {
	// ID and Target are known even if the log has lost its opening.
	ID     string
	Target events.Target
	Drain  *Drain
	// Loss is what the log has lost and does not yet say so itself, or nil.
	Loss *events.Loss
}

// LostRecords returns the drain, this or an earlier one, whose lost events the target's next drain must allow
// for, and any attestation that has answered for them.
func (p Past) LostRecords() (drain string, attestation *events.Statement) {
	lost := p.lossHandedOn()
	return lost.drain, lost.attestation
}

func (p Past) lossHandedOn() lossInherited {
	switch {
	case p.Loss != nil && p.Loss.MayHideWork:
		return lossInherited{drain: p.ID}
	case p.Loss != nil && !p.Drain.State().Ended():
		return lossInherited{} // it went on to complete on its node's report
	}
	return p.Drain.lossHandedOn()
}

// isRetriedAt reports whether a drain of the same target that opens then counts as a retry of this one.
func (p Past) isRetriedAt(now time.Time) bool { return now.Sub(p.Drain.now) < retryWindow }

// provedAllBeforeLoss reports whether the log has lost its end, and that end is on record as a confirmed all-clear.
func (p Past) provedAllBeforeLoss() bool {
	loss := cmp.Or(p.Loss, p.Drain.Loss())
	if loss == nil || loss.MayHideWork {
		return false
	}
	return loss.Outcome == events.Complete && p.Drain.State() != events.Complete
}

// Inheritance is what a drain that is about to open takes from.
type Inheritance struct {
	// Last is the target's last drain, or nil. Others are the drains that Unsettled.Concerning named.
	Last   *Past
	Others []Past
	// Gone is what has become of those that Unwatched returned.
	Gone Gone
}

// Gone holds workloads that have lost their records since a drain last watched them.
type Gone struct {
	// Told holds their last records, from the cluster's history.
	Told []events.Workload
	// Untold holds those that the history no longer reaches.
	Untold []events.Workload
	// Suspect holds those whose history could not be read, and those of Untold that their nodes may still run.
	Suspect []events.Workload
	// Position is set if others still had their records. A watch from there misses none of their deletions.
	Position uint64
}

// Opening returns the first events of a drain's log. Seen is what the cluster showed as it opened.
func (from Inheritance) Opening(opened events.Opened, seen []events.Event, now time.Time) []events.Event {
	// A drain that timed out before its first record was whole would not hand on what it inherits.
	if !opened.Deadline.IsZero() && !opened.Deadline.After(now) {
		opened.Deadline = now.Add(time.Millisecond).UTC()
	}
	if !opened.Target.Kind.IsMachine() { // a machine's drain asks its node anyway
		seen = from.withoutProven(seen)
	}
	if last := from.Last; last != nil && !last.provedAllBeforeLoss() {
		heir := heir{last: *last, others: from.Others, policy: opened.Policy, isRetry: last.isRetriedAt(now)}
		seen = heir.inherit(seen)
	}
	first := events.Event{Type: events.TypeOpened, Opened: &opened, Rules: Rules}
	opening := slices.Concat([]events.Event{first}, seen, from.lostByOthers(opened, now), from.leftByOthers(opened, now))
	if from.Gone.Position > 0 && !hasPosition(opening) {
		opening = append(opening, positionEvent(from.Gone.Position))
	}
	return opening
}

func hasPosition(log []events.Event) bool {
	return slices.ContainsFunc(log, func(e events.Event) bool { return e.Position > 0 })
}

// heir is a drain that is about to follow the last one of its target.
type heir struct {
	last    Past
	others  []Past
	policy  events.Policy
	isRetry bool
}

// inherit returns the first observations, after what the last drain hands on and corrected by what it knew.
func (h heir) inherit(seen []events.Event) []events.Event {
	leftovers := h.leftovers()
	inherited := slices.Concat(h.receipt(), h.lostRecords(), leftovers)
	mayHaveLostRecords := len(leftovers) > 0 || h.forgetsRunningOnRetry()
	if mayHaveLostRecords && !hasPosition(seen) {
		// A watch from there shows how they ended, if the cluster still remembers.
		inherited = append(inherited, positionEvent(h.last.Drain.log.position))
	}
	for _, event := range append(h.ungated(), seen...) {
		inherited = append(inherited, h.corrected(event))
	}
	return inherited
}

// forgetsRunningOnRetry reports whether the last try left workloads running that this one must find for itself.
func (h heir) forgetsRunningOnRetry() bool {
	last := h.last.Drain
	endedInReplay := !last.view.synced && last.log.position > 0 // so it had yet to find those of the try before it
	leftRunning := last.scope.tally.Running > 0 || endedInReplay
	return h.isRetry && leftRunning && !last.opened.Target.Kind.IsMachine()
}

// leftRunning returns what the last try never asked to stop, unless the target is a machine, whose retry inherits that.
func (from Inheritance) leftRunning(now time.Time) (running []bequest) {
	last := from.last()
	if !last.isRetriedAt(now) || last.Drain.opened.Target.Kind.IsMachine() || last.provedAllBeforeLoss() {
		return nil
	}
	for _, m := range last.Drain.membersThat((*member).isLeftRunning) {
		if !provenByAny(from.Others, m) {
			running = append(running, bequest{last.Drain, m})
		}
	}
	return running
}

func (m *member) isLeftRunning() bool {
	return m.status == events.Running && m.Host != "" && !m.Untracked
}

func (h heir) receipt() []events.Event {
	receipt := h.last.Drain.target.Receipt
	if receipt == "" {
		return nil
	}
	return []events.Event{{Type: events.TypeTarget, Target: &events.TargetState{Receipt: receipt}}}
}

// lostRecords hands them on until they are answered. A retry still rests on that answer.
func (h heir) lostRecords() []events.Event {
	lost := h.last.lossHandedOn()
	stillMatters := lost.attestation == nil || h.isRetry
	if lost.drain == "" || !stillMatters {
		return nil
	}
	return []events.Event{lost.event()}
}

// proofOf returns the evidence that a workload's stop keeps in the next drain.
func proofOf(m *member) events.Evidence {
	if m.status == events.Stopping && m.Killed != nil {
		return events.Confirmed // its node had reported its end, and only the release was outstanding
	}
	return m.evidence
}

// leftovers returns the workloads that this drain must still account for.
func (h heir) leftovers() []events.Event {
	last := h.last.Drain
	var vouched, proven, unproven []events.Event
	for _, w := range last.Leftovers() {
		m := last.scope.members[w.UID]
		// A process that someone saw to be gone stays gone, but a retry still rests on that statement.
		seenGone := m.evidence == events.Attested && m.Untracked
		switch {
		case h.mayForget(m):
			continue
		case provenByAny(h.others, m):
			proven = append(proven, workloadEvent(forGates(asStoppedEarlier(w))))
		case !seenGone:
			unproven = append(unproven, workloadEvent(asInherited(w)))
		case h.isRetry:
			vouched = append(vouched, workloadEvent(asInherited(w)))
		}
	}
	if len(vouched) > 0 {
		attestations := last.attestations()
		statement := attestations[len(attestations)-1]
		statement.Workload = "" // no machine is known yet, so it counts for all of these and nothing else
		vouched = append(vouched, events.Event{Type: events.TypeAttest, Attest: &statement})
	}
	return slices.Concat(vouched, proven, unproven)
}

// mayForget is the rule for "is this workload no concern of the next drain's, unless that sees it?".
func (h heir) mayForget(m *member) bool {
	switch {
	case proofOf(m) == events.Confirmed:
		return true
	case m.Phase == events.PhaseRunning && !m.Untracked:
		// It was never asked to stop. Only a machine's retry would miss it, and that may leave a daemon running.
		return !h.isRetry || m.Last || !h.last.Drain.opened.Target.Kind.IsMachine()
	}
	return m.evidence == events.Presumed && !h.isRetry
}

// ungated returns the workloads that the last try stopped, if a retry must still pass the gates for them.
func (h heir) ungated() (stopped []events.Event) {
	last := h.last.Drain
	addsGates := withGates(last.opened.Policy, h.policy) != last.opened.Policy
	gatesLeft := last.State() != events.Complete || addsGates
	if !h.isRetry || !gatesLeft || !last.target.Closed {
		return nil
	}
	for _, m := range slices.Backward(last.scope.order) {
		if proofOf(m) == events.Confirmed {
			stopped = append(stopped, workloadEvent(forGates(m.Workload)))
		}
	}
	return stopped
}

func forGates(w events.Workload) events.Workload {
	w = withController(w)
	w.Earlier = true
	w.Failure = ""
	w.Copy = nil
	return w
}

func asStoppedEarlier(w events.Workload) events.Workload {
	w.Phase = events.PhaseStopped
	w.Recordless = false
	w.Detail = "stopped in an earlier drain"
	w.Exit = events.Exit{HistoryCut: w.HistoryCut}
	return w
}

// corrected keeps what the last drain had concluded of a workload that is seen again.
func (h heir) corrected(event events.Event) events.Event {
	if event.Workload == nil {
		return event
	}
	before := h.last.Drain.scope.members[event.Workload.UID]
	if before == nil {
		return event
	}
	w := *event.Workload
	presumedLongAgo := before.evidence == events.Presumed && !h.isRetry
	switch {
	case proofOf(before) == events.Confirmed:
		w.HistoryCut = before.HistoryCut
		w = asStoppedEarlier(w)
		event.Heard = ""
	case presumedLongAgo, before.Ignored == presumedEarlier:
		w.Ignored = presumedEarlier
	}
	event.Workload = &w
	return event
}

// asInherited leaves out what was an earlier drain's own: its failure, its flags and its rollout.
func asInherited(w events.Workload) events.Workload {
	w.Inherited = true
	w.Failure = ""
	w.Copy = nil
	w.Protected = ""
	w.Last = false
	w.Revision = ""
	w.Marks = events.Marks{}
	return w
}

// Leftovers returns the workloads that a drain ended without their node's confirmation for. Their records
// may go at any time, so the target's next drain inherits them.
func (d *Drain) Leftovers() []events.Workload {
	var left []events.Workload
	for _, m := range d.membersThat((*member).unconfirmed) {
		left = append(left, d.asLeft(m))
	}
	return left
}

func (d *Drain) asLeft(m *member) events.Workload {
	w := m.Workload
	if h := d.hostOf(m); h != nil && w.Phase != events.PhaseRunning {
		w.LastBoot = cmp.Or(w.LastBoot, h.BootID)
	}
	return w
}
