package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/wire"
)

var errRaced = errors.New("another command came first")

// attach opens the roll, or takes up the one that the same command left. It changes nothing in the cluster.
func (r *Roll) attach(ctx context.Context) ([]events.RollTarget, error) {
	for typed := r.Targets; ; r.Targets = typed {
		earlier, err := r.awaitEarlier(ctx)
		if err != nil {
			return nil, err
		}
		if targets, err := r.takeUp(ctx, earlier); !errors.Is(err, errRaced) {
			return targets, err
		}
		pace.Pause(ctx, pollInterval)
	}
}

// latest returns the same command's latest roll in this cluster, or nil.
func (r *Roll) latest() *fsm.Roll {
	for _, other := range slices.Backward(r.Book.rolls) {
		// A service's name is bound to one cluster, so it gives no site.
		if other.Key == r.Key && (other.Site.Same(r.Site) || other.Site.Endpoint == "" || r.Site.Endpoint == "") {
			return other.Clone()
		}
	}
	return nil
}

// awaitEarlier returns that roll once its lease has run out. It fails if the lease is renewed, unless both commands only drain.
func (r *Roll) awaitEarlier(ctx context.Context) (earlier *fsm.Roll, err error) {
	read := func() error {
		return r.Book.decide(ctx, func() (*events.RollEvent, error) {
			earlier = r.latest()
			return nil, ctx.Err()
		})
	}
	if err := read(); err != nil || earlier == nil {
		return nil, err
	}
	switch lives, err := r.Book.Lives(ctx, earlier.ID); {
	case err != nil:
		return nil, err
	case !lives:
		err = read()
		return earlier, err
	case fsm.FollowsUp(r.Terms):
		return nil, fmt.Errorf("another command, run by %s, is running roll %s; allclear roll status %[2]s shows it", earlier.By, earlier.ID)
	}
	earlier.State = events.RollComplete // there is nothing to resume, and the two share each drain
	return earlier, nil
}

func (r *Roll) takeUp(ctx context.Context, earlier *fsm.Roll) (targets []events.RollTarget, err error) {
	event := events.RollEvent{Change: events.RollOpen, Roll: journal.NewID(time.Now()), Key: r.Key, Site: r.Site, Run: r.run, By: r.Request.By, Terms: &r.Terms}
	unfinished := earlier != nil && (!earlier.State.Ended() || earlier.State == events.RollFailed)
	switch resumes := unfinished && !r.Restart && time.Since(earlier.UpdatedAt) < resumeWindow; {
	case resumes && earlier.Damaged:
		return nil, fmt.Errorf("the log of roll %s has lost events, so nothing says which hooks have run; look at its nodes, and give --restart", earlier.ID)
	case resumes:
		if event.Resumes = earlier.ID; !earlier.State.Ended() {
			event = events.RollEvent{Change: events.RollAttach, Roll: earlier.ID, Run: r.run, By: event.By, Terms: event.Terms}
		}
		targets, err = r.resumed(ctx, earlier)
	default:
		targets, err = r.fresh(ctx, earlier == nil)
	}
	if err != nil {
		return nil, err
	}
	if unfinished && event.Change == events.RollOpen {
		if !earlier.State.Ended() {
			if err = r.Book.Order(ctx, earlier.ID, events.RollAbort, event.By); err == nil {
				err = r.endGentleDrains(ctx, earlier)
			}
		}
		if err == nil && earlier.Terms.Taints {
			err = SetTaints(ctx, r.Service, earlier.ID, earlier.Targets, false)
		}
	}
	r.id, event.Targets = event.Roll, targets
	if err == nil {
		err = r.Book.decide(ctx, func() (*events.RollEvent, error) {
			own, latest := r.Book.rolls.Get(r.id), r.latest()
			switch {
			case own != nil && own.Run == r.run:
				return nil, nil
			case latest != nil && (earlier == nil || latest.Run != earlier.Run), own != nil && (own.Count != earlier.Count || r.Book.attached()[r.id]):
				return nil, errRaced
			}
			for _, target := range targets {
				if err := r.repeats(target); err != nil {
					return nil, err
				}
				// While no command ran this roll, another may have taken its target in hand.
				if other, _ := r.Book.rolls.Handler(&fsm.Roll{ID: r.id, Terms: r.Terms}, target.UID, r.Book.attached()); other != nil && fsm.Begun(target.Step) {
					r.waitFor(admission, fmt.Sprintf("roll %s, which has %s in hand", other.ID, r.Operator.Name(target.Target)))
					return nil, errRaced
				}
			}
			r.showWait(admission, "")
			return &event, r.renew(ctx) // first, so that no one sees the roll without its lease
		})
	}
	if err == nil && r.Recorded {
		r.sayf("%s %s: %d of %d done", map[bool]string{true: "roll", false: "resumed roll"}[event.Change == events.RollOpen], r.id, r.current().Tally(events.StepDone), len(targets))
	}
	return targets, err
}

// endGentleDrains puts back the pods that a dead roll has detached. The new one may never reach their nodes.
func (r *Roll) endGentleDrains(ctx context.Context, dead *fsm.Roll) error {
	for _, target := range dead.Targets {
		if !fsm.Begun(target.Step) || target.Drain == "" {
			continue
		}
		j, err := r.Load(ctx, target.Drain)
		if err == nil && j.Drain.Opened().Policy.Gentle && !j.Drain.State().Ended() {
			_, err = r.Service.Tell(ctx, wire.Word{ID: target.Drain, Cancel: &events.Statement{By: r.Request.By, Reason: "its roll was aborted"}})
		}
		if err != nil && !errors.Is(err, journal.ErrUnknown) && !errors.As(err, new(*journal.DamageError)) {
			return err
		}
	}
	return nil
}

// resumed keeps to the targets that the roll began with: a node that has joined since may be a replacement.
func (r *Roll) resumed(ctx context.Context, earlier *fsm.Roll) ([]events.RollTarget, error) {
	targets := earlier.Targets
	r.Targets = make([]events.Target, len(targets))
	for i := range targets {
		r.Targets[i] = targets[i].Target
	}
	for i := range targets {
		t := &targetRun{roll: r, index: i, RollTarget: targets[i]}
		if t.Step == events.StepPostDrain && t.Error == "" {
			if gone, err := t.gone(ctx); err != nil {
				return nil, err
			} else if gone {
				r.sayf("%s has been deleted since its post-drain hook began, so that hook is not run again", t.name())
				t.Step = fsm.StepAfter(r.Terms, t.Step)
			}
		}
		if err := t.requireStillEmpty(ctx, "roll "+earlier.ID); err != nil {
			return nil, err
		}
		t.Step = fsm.ResumeAt(r.Terms, t.Step, earlier.State == events.RollFailed)
		if t.Step == events.StepPending || t.Step == events.StepDrain {
			if _, err := r.vet(ctx, i); err != nil && !t.dropsOut(ctx) {
				return nil, err
			}
		}
		targets[i] = t.RollTarget
	}
	if r.Terms.ByZone && !earlier.Terms.ByZone {
		return nil, wire.Usagef("roll %s began without --by-zone, and keeps its order; give --restart to begin anew", earlier.ID)
	}
	return targets, nil
}

// fresh makes every target's refusals come before any target is changed.
func (r *Roll) fresh(ctx context.Context, recall bool) ([]events.RollTarget, error) {
	if len(r.Targets) == 0 {
		return nil, fmt.Errorf("no %s matches %q", r.Selection.Kind, r.Selection.Selector)
	}
	targets, refusals := make([]events.RollTarget, len(r.Targets)), make([]error, len(r.Targets))
	for i, target := range r.Targets {
		targets[i] = events.RollTarget{Target: target, Step: events.StepPending}
		if r.Recorded || len(r.Targets) > 1 || fsm.FollowsUp(r.Terms) {
			var forecast wire.Forecast
			if forecast, refusals[i] = r.vet(ctx, i); forecast.UID == "" && refusals[i] != nil {
				return nil, refusals[i]
			}
			if targets[i].UID = forecast.UID; target.Kind == events.KindNomadNode && forecast.Target.Name != "" {
				targets[i].Target = forecast.Target // by its ID, since names need not be unique
			}
		}
	}
	if recall && fsm.FollowsUp(r.Terms) {
		if err := r.recall(ctx, targets); err != nil {
			return nil, err
		}
	}
	for i, target := range targets {
		if refusals[i] != nil && target.Step == events.StepPending {
			return nil, refusals[i]
		}
	}
	return targets, r.sortByZone(ctx, targets)
}

func (r *Roll) sortByZone(ctx context.Context, targets []events.RollTarget) error {
	if !r.Terms.ByZone {
		return nil
	}
	machines, err := r.Service.Machines(ctx, wire.Request{Target: r.Selection})
	zones := map[string]string{}
	for _, machine := range machines {
		zones[machine.UID] = machine.Zone
	}
	rank := map[string]int{}
	for i := range targets {
		targets[i].Zone = zones[targets[i].UID]
		rank[targets[i].Zone] = cmp.Or(rank[targets[i].Zone], i+1)
	}
	slices.SortStableFunc(targets, func(a, b events.RollTarget) int { return rank[a.Zone] - rank[b.Zone] })
	for i := range targets {
		r.Targets[i] = targets[i].Target
	}
	return err
}
