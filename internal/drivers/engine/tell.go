package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

var errEnded = errors.New("has already ended")

// ErrNothingToAttest marks an attestation that would not count.
var ErrNothingToAttest = errors.New("waits on no unreachable node and no lost task, and an attestation counts only for those")

// Tell implements wire.Service.
func (e *Engine) Tell(ctx context.Context, instruction wire.Instruction) (wire.Reply, error) {
	if instruction.Taint != nil {
		return wire.Reply{}, e.taint(ctx, *instruction.Taint)
	}
	j, err := e.Current(ctx, instruction.ID)
	if err != nil {
		return wire.Reply{}, err
	}
	if j.Drain.Opened().Cluster != e.Cluster {
		return wire.Reply{}, fmt.Errorf("drain %s belongs to the cluster %q", instruction.ID, j.Drain.Opened().Cluster)
	}
	reply := wire.Reply{ID: instruction.ID}
	seen := len(j.Log)
	tried := false
	err = j.Decide(ctx, e.Clock, func() ([]events.Event, error) {
		event, err := eventFor(instruction, j)
		if tried && stored(j.Log[seen:], event) {
			return nil, nil // an earlier try was stored, though its answer was lost
		}
		tried = true
		if instruction.Attest != nil {
			reply.Notes = vouchedFor(j.Drain, instruction.Attest)
		}
		return []events.Event{event}, err
	})
	if err != nil {
		return wire.Reply{}, err
	}
	return reply, e.publish(ctx, j, seen)
}

func (e *Engine) taint(ctx context.Context, taint wire.Taint) error {
	if !e.MayAct {
		return ErrObserveOnly
	}
	adapter, err := e.Adapter(events.Kubernetes)
	if tainter, can := adapter.(port.Tainter); can && err == nil {
		return tainter.Taint(ctx, taint)
	}
	return err
}

func stored(log []events.Event, event events.Event) bool {
	for _, have := range log {
		if have.Type == event.Type && (have.Hook == nil || *have.Hook == *event.Hook) {
			return true
		}
	}
	return false
}

func eventFor(instruction wire.Instruction, j *journal.Journal) (events.Event, error) {
	var event events.Event
	switch {
	case instruction.Hook != nil:
		return events.Event{Type: events.TypeHook, Hook: instruction.Hook}, nil
	case instruction.Cancel != nil:
		event = events.Event{Type: events.TypeCancel, Cancel: instruction.Cancel}
	case instruction.Attest != nil && instruction.Attest.Reason != "":
		event = events.Event{Type: events.TypeAttest, Attest: instruction.Attest}
	default:
		return event, wire.Usagef("the request holds no cancellation, hook, or attestation with a reason")
	}
	if state := j.Drain.State(); state.Ended() {
		return event, fmt.Errorf("drain %s %w: %s", instruction.ID, errEnded, state)
	}
	if instruction.Attest != nil && len(vouchedFor(j.Drain, instruction.Attest)) == 0 {
		if instruction.Attest.Workload != "" {
			return event, fmt.Errorf("drain %s waits on no lost task of %q; --workload takes one of %q", instruction.ID, instruction.Attest.Workload, j.Drain.AttestableWorkloads())
		}
		return event, fmt.Errorf("drain %s %w; a node that is off shows as unreachable within about a minute",
			instruction.ID, ErrNothingToAttest)
	}
	return event, nil
}

// vouchedFor says what an attestation would count for.
func vouchedFor(drain *fsm.Drain, statement *events.Statement) (notes []string) {
	for _, name := range drain.Attestable() {
		if statement.Workload == "" {
			notes = append(notes, "attested that "+name+" is off")
		}
	}
	for _, label := range drain.AttestableWorkloads() {
		if statement.Workload == "" && label != fsm.LostRecords || statement.Workload == label {
			notes = append(notes, "attested that no process of "+label+" is left")
		}
	}
	return notes
}
