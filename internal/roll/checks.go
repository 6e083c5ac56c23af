package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

const (
	// steadyFor is how long a daemon must stay ready. One in a crash loop is ready for a moment after each start.
	steadyFor = 5 * time.Second
	// reportLag is how long a node that has booted may still show its pods as they were before.
	reportLag   = 10 * time.Second
	verifyPause = 2 * time.Second
)

var errGone = errors.New("the node is not in the cluster")

func (t *targetRun) machine(ctx context.Context, request wire.Request) (wire.Machine, error) {
	if request.Target = t.Target; !t.Target.Kind.IsMachine() {
		return wire.Machine{}, errGone
	}
	machines, err := t.roll.Service.Machines(ctx, request)
	if err == nil && len(machines) == 0 {
		err = errGone
	}
	if err != nil {
		return wire.Machine{}, err
	}
	return machines[0], nil
}

// gone reports whether the node has been deleted, or replaced by a namesake.
func (t *targetRun) gone(ctx context.Context) (bool, error) {
	machine, err := t.machine(ctx, wire.Request{})
	if errors.Is(err, errGone) {
		return t.Target.Kind.IsMachine(), nil
	}
	return machine.UID != "" && t.UID != "" && machine.UID != t.UID, err
}

var errBackAtWork = errors.New("has been reopened, or has workloads again")

// stillEmpty fails unless the target is closed with nothing to stop, or is a node that has been deleted.
func (t *targetRun) stillEmpty(ctx context.Context, request wire.Request) error {
	switch machine, err := t.machine(ctx, request); {
	case !t.Target.Kind.IsMachine():
	case errors.Is(err, errGone):
		return nil
	case err != nil:
		return err
	case !machine.Closed, len(machine.Recordless) > 0:
		return errBackAtWork
	}
	forecast, err := t.roll.Service.Predict(ctx, t.roll.RequestFor(t.index))
	if len(forecast.Stops) > 0 {
		return errBackAtWork
	} else if errors.Is(err, port.ErrNotFound) {
		return nil
	}
	return err
}

// requireStillEmpty guards a target that an earlier command finished. Exit 0 speaks for it too, and a script may switch it off.
func (t *targetRun) requireStillEmpty(ctx context.Context, finisher string) error {
	if !t.LeftEmpty || t.roll.Terms.Restore {
		return nil
	}
	err := t.stillEmpty(ctx, wire.Request{Recordless: true})
	if errors.Is(err, errBackAtWork) {
		return fmt.Errorf("%s %w since %s finished it; drain it by itself and run this again, or give --restart", t.name(), err, finisher)
	}
	return err
}

// dropsOut reports whether the node has left the pool before its turn. A script may switch off a node that it
// named or that was only drained, so for those a missing record stays an error.
func (t *targetRun) dropsOut(ctx context.Context) bool {
	if t.roll.Selection.Selector == "" || t.roll.PostDrain == "" || t.Drain != "" || !t.Target.Kind.IsMachine() {
		return false
	}
	_, err := t.machine(ctx, wire.Request{})
	return errors.Is(err, errGone)
}

// await asks until nothing is lacking. Only a fault counts against the limit.
func (t *targetRun) await(ctx context.Context, what string, pause time.Duration, limit time.Duration, lacking func() (why string, fault bool)) error {
	t.waitingSince = cmp.Or(t.waitingSince, time.Now())
	for ; ctx.Err() == nil; pace.Pause(ctx, pause) {
		why, fault := lacking()
		switch {
		case ctx.Err() != nil:
		case why == "":
			return nil
		case fault && limit > 0 && time.Since(t.waitingSince) > limit:
			return fmt.Errorf("%w: %s", ErrOverdue, why)
		default:
			t.roll.waitFor(t.index, fmt.Sprintf("%s of %s: %s", what, t.name(), why))
		}
	}
	return ctx.Err()
}

func (t *targetRun) awaitReboot(ctx context.Context) error {
	return t.await(ctx, "the reboot", pollInterval, t.roll.RebootTimeout, func() (string, bool) {
		machine, err := t.machine(ctx, wire.Request{})
		switch {
		case err != nil: // the control plane may be what reboots
			return err.Error(), true
		case !machine.BootedSince(t.Boot):
			return "it has not booted anew", true
		case !machine.Ready:
			return "it has booted, and is not ready", true
		}
		return "", false
	})
}

// awaitDaemons does not take an old "ready" for a new one: a daemon that has not restarted must outlast its own probes.
func (t *targetRun) awaitDaemons(ctx context.Context) error {
	readySince := map[[2]string]time.Time{} // by owner and life
	var missed []events.Daemon
	what := map[bool]string{true: "the DaemonSet pods", false: "the system jobs"}[t.Target.Kind == events.KindNode]
	return t.await(ctx, what, pollInterval, t.roll.RebootTimeout, func() (string, bool) {
		machine, err := t.machine(ctx, wire.Request{Daemons: true, Missed: missed})
		for _, owner := range machine.Removed {
			t.roll.sayf("%s has been removed, so it is not waited for on %s", owner, t.name())
			t.Daemons = slices.DeleteFunc(slices.Clone(t.Daemons), func(d events.Daemon) bool { return d.Owner == owner })
		}
		missed = nil
		switch {
		case len(t.Daemons) == 0, errors.Is(err, errGone) && !t.roll.Terms.ExpectReboot:
			return "", false
		case err == nil && machine.Closed && t.roll.Terms.EvictsDaemons && t.Target.Kind == events.KindNomadNode:
			t.roll.sayf("%s stays ineligible, so its system jobs are not waited for", t.name())
			return "", false
		case err == nil && !machine.Ready:
			err = errors.New("the node is not ready")
			fallthrough
		case err != nil:
			clear(readySince)
			return err.Error(), true
		}
		var faults []string
		var steadying string
		for _, before := range t.Daemons {
			now, found := successor(machine.Daemons, before.Owner)
			key, needed := [2]string{now.Owner, now.Life}, steadyFor
			if !found {
				missed = append(missed, before)
				faults = append(faults, fmt.Sprintf("%s is gone, and %s has no other here", before.Name, before.Owner))
				continue
			} else if !now.Ready {
				delete(readySince, key)
				faults = append(faults, cmp.Or(now.Trouble, now.Name+" is not ready"))
				continue
			}
			if now.Life == before.Life {
				if needed = max(needed, time.Duration(now.Lag)); t.roll.Terms.ExpectReboot {
					needed = max(needed, reportLag)
				}
			}
			if readySince[key] = cmp.Or(readySince[key], time.Now()); time.Since(readySince[key]) < needed {
				steadying = fmt.Sprintf("%s is ready, and must stay so for %s", now.Name, needed)
			}
		}
		return cmp.Or(strings.Join(faults, "; "), steadying), len(faults) > 0
	})
}

// successor returns the owner's daemon, and a ready one if it has two.
func successor(daemons []events.Daemon, owner string) (best events.Daemon, found bool) {
	for _, daemon := range daemons {
		if daemon.Owner == owner && !best.Ready {
			best, found = daemon, true
		}
	}
	return best, found
}

func (t *targetRun) verify(ctx context.Context) error {
	limit := t.roll.RebootTimeout
	return t.await(ctx, "--verify", verifyPause, limit, func() (string, bool) {
		try := ctx
		if limit > 0 { // a try that hangs must not outlast the limit, and the first always gets a fair one
			var cancel context.CancelFunc
			try, cancel = context.WithTimeout(ctx, max(limit-time.Since(t.waitingSince), min(limit, reportLag), verifyPause))
			defer cancel()
		}
		if err := t.roll.Operator.Shell(try, t.roll.Verify, t.RollTarget); err != nil {
			return "it has not passed: " + cmp.Or(try.Err(), err).Error(), true
		}
		return "", false
	})
}

// awaitReplacements waits for those that had no place until the node was reopened.
func (t *targetRun) awaitReplacements(ctx context.Context) error {
	if !t.roll.RequestFor(t.index).Policy.Reopens || t.Drain == "" {
		return nil
	}
	j, err := t.roll.Load(ctx, t.Drain)
	if err != nil {
		return err
	}
	var owners []events.Owner
	for _, event := range j.Log {
		if event.Check != nil && event.Check.Gates != nil {
			owners = slices.DeleteFunc(slices.Clone(event.Check.Gates.Owners), func(owner events.Owner) bool { return !fsm.AwaitsReopening(owner) })
		}
	}
	if len(owners) == 0 {
		return nil
	}
	t.waitingSince = time.Now()
	return t.await(ctx, "the replacements", pollInterval, cmp.Or(time.Duration(t.roll.Request.Timeout), t.roll.RebootTimeout), func() (string, bool) {
		machine, err := t.machine(ctx, wire.Request{Awaited: owners})
		if err != nil {
			return err.Error(), true
		}
		return strings.Join(machine.Shortfalls, "; "), true
	})
}
