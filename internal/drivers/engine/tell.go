package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	if cluster := j.Drain.Opened().Cluster; cluster != e.Cluster {
		return wire.Reply{}, fmt.Errorf("drain %s belongs to the cluster %q", instruction.ID, cluster)
	}
	event, err := eventFor(instruction)
	if err != nil {
		return wire.Reply{}, err
	}
	reply := wire.Reply{ID: instruction.ID}
	onlyOwes := j.Drain.State().Ended() && len(journal.Due(j.Drain)) > 0
	if event.Cancel != nil && e.MayAct && onlyOwes {
		reply.Notes, err = e.pay(ctx, j, nil)
		return reply, err
	}
	seen := len(j.Log)
	var tried bool
	err = j.Decide(ctx, e.Clock, func() (_ []events.Event, err error) {
		if tried && stored(j.Log[seen:], event) {
			return nil, nil // an earlier try was stored, though its answer was lost
		}
		tried = true
		reply.Notes, err = effectOf(event, j)
		if event.Cancel != nil {
			return []events.Event{port.CurrentRules(), event}, err
		}
		return []events.Event{event}, err
	})
	if err != nil {
		return wire.Reply{}, err
	}
	return reply, e.publish(ctx, j, seen)
}

// cancel ends a drain that stands in a command's way. What it still owes does not.
func (e *Engine) cancel(ctx context.Context, id string, why events.Statement) error {
	_, err := e.Tell(ctx, wire.Instruction{ID: id, Cancel: &why})
	if errors.Is(err, errEnded) || errors.Is(err, ErrOwed) {
		return nil
	}
	return err
}

func (e *Engine) taint(ctx context.Context, taint wire.Taint) error {
	if !e.MayAct {
		return ErrObserveOnly
	}
	cluster, err := e.Adapter(events.Kubernetes)
	if err != nil {
		return err
	}
	return cluster.Taint(ctx, taint)
}

func stored(log []events.Event, event events.Event) bool {
	return slices.ContainsFunc(log, func(have events.Event) bool {
		if have.Type != event.Type {
			return false
		}
		return have.Hook == nil || *have.Hook == *event.Hook
	})
}

func eventFor(instruction wire.Instruction) (events.Event, error) {
	switch {
	case instruction.Hook != nil:
		return events.Event{Type: events.TypeHook, Hook: instruction.Hook}, nil
	case instruction.Cancel != nil:
		return events.Event{Type: events.TypeCancel, Cancel: instruction.Cancel}, nil
	case instruction.Attest != nil && instruction.Attest.Reason != "":
		return events.Event{Type: events.TypeAttest, Attest: instruction.Attest}, nil
	}
	return events.Event{}, wire.Usagef("the request holds no cancellation, hook, or attestation with a reason")
}

// effectOf says what the event would count for, and refuses one that would change nothing.
func effectOf(event events.Event, j *journal.Journal) (notes []string, _ error) {
	if state := j.Drain.State(); state.Ended() && event.Hook == nil {
		return nil, fmt.Errorf("drain %s %w: %s", j.ID(), errEnded, state)
	}
	if event.Attest == nil {
		return nil, nil
	}
	workload := event.Attest.Workload
	notes = vouchedFor(j.Drain, workload)
	switch {
	case len(notes) > 0:
		return notes, nil
	case workload != "" && len(j.Drain.AttestableWorkloads()) == 0:
		return nil, fmt.Errorf("drain %s waits on no lost task or container, and --workload is only for those; allclear status says what ends its wait", j.ID())
	case workload != "":
		return nil, fmt.Errorf("drain %s waits on no lost task of %q; --workload takes one of %q", j.ID(), workload, j.Drain.AttestableWorkloads())
	}
	return nil, fmt.Errorf("drain %s %w; a node that is off shows as unreachable within about a minute", j.ID(), ErrNothingToAttest)
}

// vouchedFor says what an attestation would count for, if it names that workload or none.
func vouchedFor(drain *fsm.Drain, workload string) (notes []string) {
	if workload == "" {
		for _, name := range drain.Attestable() {
			notes = append(notes, "attested that "+name+" is off")
		}
	}
	for _, label := range drain.AttestableWorkloads() {
		implied := workload == "" && label != fsm.LostRecords
		if implied || workload == label {
			notes = append(notes, "attested that no process of "+label+" is left")
		}
	}
	return notes
}
