package nomad

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func (a *Adapter) forecast(ctx context.Context, opened events.Opened, forecast *wire.Forecast) error {
	ofNode := opened.Target.Kind.IsMachine()
	if ofNode {
		if err := a.seesEverything(ctx); err != nil {
			forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonStaleView, Message: a.explain(err).Error()})
		}
	}
	shot, err := a.scope(opened).read(ctx, recalled{})
	if err != nil {
		return err
	}
	forecast.SetClosed(shot.target.Closed || shot.target.Closing)
	shot.bootedAt = a.bootTimes(ctx, shot.allocs, nil)
	room := a.roomWithout(opened.UID)
	o := outlook{opened.Policy, -time.Second, forecast} // a job's stop is as sudden as --force
	if shot.node != nil {
		o.deadline = deadline(opened.Policy, shot.node.DrainStrategy)
	}
	for _, alloc := range shot.allocs {
		w := describe(alloc, &shot)
		forecastStop(w, forecast)
		if w.Phase != events.PhaseRunning || w.Ignored != "" {
			continue
		}
		if batch(alloc) {
			o.addBatch(alloc, w)
		}
		if shot.node == nil {
			continue
		}
		if err := o.addMigration(ctx, alloc, w, room); err != nil {
			return err
		}
	}
	hostsMatter := ofNode || len(forecast.Stops) > 0
	for _, host := range shot.hosts {
		if host.Unreachable && hostsMatter {
			forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonNodeUnreachable, Subject: host.Name,
				Message: fmt.Sprintf("node %.8s is down, so nothing can say what runs there until it returns or is attested", host.Name)})
		}
	}
	forecast.Longest += opened.Policy.Settle
	return nil
}

func forecastStop(w events.Workload, forecast *wire.Forecast) {
	if w.Ignored != "" {
		forecast.Ignores = append(forecast.Ignores, label(w))
		return
	}
	if w.Untracked {
		forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonUnverified, Workload: label(w),
			Message: "has a task that its driver lost, so someone must look for its process and attest that it has gone"})
	}
	if w.Phase != events.PhaseStopped {
		forecast.AddStop(label(w), w.UID)
		forecast.Longest = max(forecast.Longest, w.Grace)
	}
}

// addBatch adds what would become of batch work that has yet to finish.
func (o outlook) addBatch(alloc *api.Allocation, w events.Workload) {
	add := func(severity wire.Severity, message string) {
		o.forecast.Add(severity, events.Blocker{Reason: events.ReasonRunning, Workload: label(w), Message: message})
	}
	trouble := troubleIn(alloc.TaskStates)
	stuck := neverEnds(alloc, trouble)
	switch {
	case o.forces():
		o.addCutOff(w, "")
	case stuck && o.hasNoDeadline():
		add(wire.Blocks, "is batch work that Nomad keeps trying, with no deadline, and "+trouble.String()+"; mend or stop its job, or drain with a deadline")
	case stuck:
		o.addCutOff(w, ", at Nomad's deadline, since "+trouble.String())
	case trouble.found():
		add(wire.Warns, "is batch work, which stays until it finishes or has used up its restarts, and "+trouble.String())
	case o.policy.Gentle: // to wait for it is what was asked
	case o.hasNoDeadline():
		add(wire.Warns, "is batch work, which stays until it finishes")
	default:
		add(wire.Warns, "is batch work, which stays until it finishes or Nomad's deadline passes")
	}
}

func (o outlook) addCutOff(w events.Workload, when string) {
	_, harms := fsm.Rehearse(events.Policy{}, []events.Workload{w}, nil, time.Now())
	for _, harm := range harms {
		harm.Owner = fsm.OwnerName(w)
		harm.Message += when
		o.forecast.Harm = append(o.forecast.Harm, harm)
		o.forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonJobRunning, Workload: harm.Workload, Subject: harm.Owner, Message: harm.Message})
	}
}

// addMigration adds what could go wrong as Nomad moves a running allocation off its node.
func (o outlook) addMigration(ctx context.Context, alloc *api.Allocation, w events.Workload, room *room) error {
	if jobType(alloc) == api.JobTypeService && value(group(alloc).Count) == 1 {
		addOutage(w, "is in a group of one, and Nomad stops it before its replacement is healthy; raise the group's count first", o.forecast)
	}
	if o.policy.SkipData || !migratesData(alloc) {
		return nil
	}
	short, err := room.shortageOf(ctx, keyOf(alloc), 1)
	if short.unplaced > 0 {
		refuseLostData(w, short.cause, o.forecast)
	}
	return err
}

// addOutage names each owner once, as a drain does.
func addOutage(w events.Workload, message string, forecast *wire.Forecast) {
	harm := events.Harm{Kind: events.HarmNoReadyReplica, Workload: label(w), Owner: fsm.OwnerName(w), Message: message}
	if slices.ContainsFunc(forecast.Harm, func(known events.Harm) bool { return known.Kind == harm.Kind && known.Owner == harm.Owner }) {
		return
	}
	forecast.Harm = append(forecast.Harm, harm)
	forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: harm.Workload, Subject: harm.Owner, Message: message})
}

func refuseLostData(w events.Workload, cause string, forecast *wire.Forecast) {
	forecast.Add(wire.Refuses, events.Blocker{Reason: events.ReasonDataMigrating, Workload: label(w),
		Message: "has an ephemeral disk to migrate and nowhere to go (" + cause + "), so its data would be lost; add capacity, or give --wait-data=false"})
}
