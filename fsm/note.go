package fsm

import "github.com/allclear-io/allclear/events"

// NoteKind is what a drain does to a workload, beyond stopping it.
type NoteKind string

// The kinds of note. Any other is an events.HarmKind.
const (
	NoteReplaced NoteKind = "replaced"
	NoteAwaited  NoteKind = "awaited"
)

// Note is what a workload's owner should be told.
type Note struct {
	Kind                 NoteKind
	UID, Namespace, Name string
	Message              string
}

// Notes returns one for each workload that the drain has replaced, waits for, or has hurt.
func (d *Drain) Notes() (notes []Note) {
	add := func(m *member, kind NoteKind, message string) {
		notes = append(notes, Note{Kind: kind, UID: m.UID, Namespace: m.Namespace, Name: m.Name, Message: message})
	}
	for _, m := range d.scope.order {
		if m.DetachedBy == d.opened.ID {
			add(m, NoteReplaced, "was taken from its ReplicaSet, so that its replacement starts first, and serves until that is ready")
		}
		if why := d.whyAwaited(m); why != "" {
			add(m, NoteAwaited, why)
		}
	}
	for m, harm := range d.harmed {
		add(m, NoteKind(harm.Kind), harm.Message)
	}
	return notes
}

// whyAwaited returns the hold that only the workload's end, or its owner, can lift.
func (d *Drain) whyAwaited(m *member) string {
	if m.status != events.Running || !d.target.Closed || !d.isToGo(m) {
		return ""
	}
	hold := d.evictionHold(m, nil)
	if hold.Reason == "" {
		hold = m.stall
	}
	switch hold.Reason {
	case events.ReasonJobRunning, events.ReasonDoNotDisrupt, events.ReasonDisruptionBudget:
		return hold.Message
	}
	return ""
}
