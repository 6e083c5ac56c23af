package fsm

import (
	"cmp"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// Each change to a cluster enters the ledger with its intent, before it is made, and leaves it when its
// undo has succeeded. What is left is owed. No ending, cancellation or crash has an undo path of its own.
//
//	Change                                Its undo                      Is due
//	detach: a pod leaves its ReplicaSet   the pod is put back           once the drain has ended, or detach.go finds no reason left
//	migrate: Nomad's own drain runs       that drain is stopped         once the drain has ended unfinished
//	close: cordon, taint, scale or stop   the target is reopened        never; only restore undoes it
//	exclude: the load balancers' label    the label is removed          never; only restore undoes it
//
// An eviction has no undo. It is logged, and never owed.

// ledger is the actions that the log holds.
type ledger struct {
	// standing holds the changes that may have been made and not undone, oldest first, each once.
	standing []*entry
	// latest holds the last record of each action, and intended those whose intent is logged. One can
	// fail before it gets that far.
	latest   map[actionKey]events.Action
	intended map[actionKey]bool
}

type entry struct {
	kind events.ActionKind
	uid  string
	// undo is what the adapter needs, if the cluster itself does not say.
	undo string
	// foundClosed is set for a closing that closed nothing.
	foundClosed bool
	// undoing is set once an undo has been intended, and fault is why the last one failed.
	undoing bool
	fault   string
}

type actionKey struct {
	kind, of events.ActionKind
	uid      string
}

func keyOfAction(action *events.Action) actionKey {
	return actionKey{kind: action.Kind, of: action.Of, uid: action.UID}
}

func newLedger() ledger {
	return ledger{latest: map[actionKey]events.Action{}, intended: map[actionKey]bool{}}
}

// Owed returns the drain's changes that still stand. Whoever may act undoes those that are due.
func (d *Drain) Owed() (owed []events.Change) {
	for _, e := range d.ledger.standing {
		if !d.stands(e) {
			continue
		}
		change := events.Change{Kind: e.kind, UID: e.uid, Undo: e.undo, Due: d.isDue(e), Fault: e.fault}
		if m := d.scope.members[e.uid]; m != nil {
			change.Workload = m.label()
		}
		owed = append(owed, change)
	}
	return owed
}

// stands reports whether the log leaves anything of the change to undo. A complete drain's closing is what was asked for.
func (d *Drain) stands(e *entry) bool {
	unfinished := d.State() != events.Complete
	switch e.kind {
	case events.ActionDetach:
		m := d.scope.members[e.uid]
		return e.undoing || m == nil || m.Phase == events.PhaseRunning
	case events.ActionMigrate:
		logsUndos := d.log.rules > firstRules && !d.endedBeforeLoss()
		return logsUndos && unfinished && d.State().Ended()
	case events.ActionExclude:
		return unfinished && !d.target.Gone
	default:
		closed := d.target.Closed || d.target.Closing
		tainted := d.opened.Policy.EvictDaemons // which an uncordon leaves
		return unfinished && (closed || tainted) && !e.foundClosed && !d.target.Gone
	}
}

// isDue is the rule for "is this undone without anyone asking?". A closing never is: someone may be switching the machine off.
func (d *Drain) isDue(e *entry) bool {
	return isTemporary(e.kind) && (e.undoing || d.State().Ended())
}

// endedBeforeLoss reports whether the log has lost its own end, and with it any undo that followed.
func (d *Drain) endedBeforeLoss() bool { return d.lost.own != nil && d.lost.own.Outcome != "" }

// isTemporary reports whether a change is one that a drain does not leave behind.
func isTemporary(kind events.ActionKind) bool {
	return kind == events.ActionDetach || kind == events.ActionMigrate
}

func isUndo(kind events.ActionKind) bool {
	return kind == events.ActionHalt || kind == events.ActionRestore
}

// enterMigration follows the terms, and no intent: the oldest logs have none.
func (d *Drain) enterMigration() {
	if d.opened.Policy.Act && d.opened.Target.Kind == events.KindNomadNode {
		d.ledger.enter(events.ActionMigrate, "")
	}
}

func (l *ledger) find(kind events.ActionKind, uid string) *entry {
	for _, e := range l.standing {
		if e.kind == kind && e.uid == uid {
			return e
		}
	}
	return nil
}

// faultOf returns why the last try to undo a change failed, or nothing.
func (l *ledger) faultOf(kind events.ActionKind, uid string) string {
	if e := l.find(kind, uid); e != nil {
		return e.fault
	}
	return ""
}

func (l *ledger) enter(kind events.ActionKind, uid string) *entry {
	e := l.find(kind, uid)
	if e == nil {
		e = &entry{kind: kind, uid: uid}
		l.standing = append(l.standing, e)
	}
	return e
}

// isNewResult keeps tries that end alike from being logged more than once.
func (l *ledger) isNewResult(action *events.Action) bool {
	return l.latest[keyOfAction(action)] != *action
}

func (l *ledger) note(action *events.Action) {
	key := keyOfAction(action)
	l.latest[key] = *action
	if action.Stage == events.ActionIntended {
		l.intended[key] = true
	}
}

// changeLogged is the intent to change a cluster, or the result.
type changeLogged struct{ *events.Action }

func (f changeLogged) canBeUndone() bool { return f.Kind != events.ActionStop }

func (f changeLogged) isNews(d *Drain) bool {
	if f.Stage != events.ActionIntended {
		return d.ledger.isNewResult(f.Action)
	}
	if !f.canBeUndone() {
		return !d.ledger.intended[keyOfAction(f.Action)]
	}
	e := d.ledger.find(f.Kind, f.UID)
	hasNewUndo := f.Undo != "" && f.Undo != d.target.Receipt
	return e == nil || e.undoing || hasNewUndo
}

func (f changeLogged) apply(d *Drain) {
	d.ledger.note(f.Action)
	d.target.Receipt = cmp.Or(f.Undo, d.target.Receipt)
	if f.Stage == events.ActionIntended && f.canBeUndone() {
		e := d.ledger.enter(f.Kind, f.UID)
		// Nomad's drain is started by a closing, also on a node that something else has made ineligible.
		foundClosed := d.opened.Target.Kind == events.KindNomadNode && d.target.Closing
		*e = entry{kind: f.Kind, uid: f.UID, undo: f.Undo, foundClosed: foundClosed}
	}
}

// undoLogged is the intent to undo a change, or the result. The change may be one that only the cluster shows.
type undoLogged struct{ *events.Action }

func (f undoLogged) isNews(d *Drain) bool {
	if f.Stage != events.ActionIntended {
		return d.ledger.isNewResult(f.Action)
	}
	if f.Kind == events.ActionRestore { // each is someone's command
		return d.ledger.isNewResult(f.Action)
	}
	e := d.ledger.find(f.Of, f.UID)
	return e == nil || !e.undoing || e.undo != f.Undo
}

func (f undoLogged) apply(d *Drain) {
	l := &d.ledger
	l.note(f.Action)
	switch f.Stage {
	case events.ActionIntended:
		if isTemporary(f.Of) {
			e := l.enter(f.Of, f.UID)
			e.undoing = true
			e.undo = f.Undo
		}
	case events.ActionDone:
		l.standing = slices.DeleteFunc(l.standing, f.covers)
	case events.ActionFailed:
		for _, e := range l.standing {
			if f.covers(e) {
				e.fault = f.Detail
			}
		}
	}
}

// covers reports whether the undo is of that change. An earlier release names none, and undoes all that it may at once.
func (f undoLogged) covers(e *entry) bool {
	if f.Of == "" {
		return f.Kind == events.ActionRestore || isTemporary(e.kind)
	}
	if e.kind == events.ActionMigrate && f.Of == events.ActionClose {
		return true // reopening a node ends Nomad's drain of it
	}
	return e.kind == f.Of && e.uid == f.UID
}
