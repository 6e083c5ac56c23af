package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/digest"
	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/roll"
	"github.com/allclear-io/allclear/internal/shell"
	"github.com/allclear-io/allclear/internal/wire"
)

// newRoll turns the arguments and flags into a roll.
func (a *app) newRoll(ctx context.Context, args []string, flags *drainFlags, intent intent) (*roll.Roll, error) {
	plan, err := flags.checked()
	if err != nil {
		return nil, err
	}
	machines, bySelector := machineSelection(args, &flags.naming)
	if !bySelector {
		if plan.Targets, err = a.targets(args, &flags.naming); err != nil {
			return nil, err
		}
	}
	s, err := a.connect(ctx, intent)
	if err != nil {
		return nil, err
	}
	if bySelector {
		if plan.Targets, err = a.selectMachines(ctx, s, machines, &flags.naming); err != nil {
			return nil, err
		}
	}
	if plan.Selection = machines; !bySelector {
		plan.Selection = events.Target{Kind: plan.Targets[0].Kind}
	} else if len(plan.Targets) == 0 && (intent == observing || plan.PostDrain == "") { // a hook may have deleted the last
		return nil, fmt.Errorf("no %s matches %q", machines.Kind, machines.Selector)
	}
	parts := []string{a.cluster, flags.naming.selector, plan.PreDrain, plan.PostDrain, fmt.Sprint(plan.Terms.Restore, plan.Terms.ExpectReboot)}
	for _, target := range plan.Targets {
		if !bySelector {
			parts = append(parts, render.Target(target))
		}
	}
	plan.Key = digest.Of(parts...)
	plan.Recorded = bySelector || len(plan.Targets) > 1 || plan.PreDrain != "" || fsm.FollowsUp(plan.Terms) || flags.guarded()
	if err := flags.fit(&plan); err != nil {
		return nil, err
	}
	book, err := a.bookFor(ctx, s, &plan, flags.guarded())
	return &roll.Roll{
		Plan: plan, Service: s.service, Book: book, Operator: terminal{a, s, &plan},
		Load: s.load, Auditor: func() (wire.Auditor, error) { return a.auditor(s) },
	}, err
}

// bookFor returns the log that the plan is kept in, and notes the real cluster.
func (a *app) bookFor(ctx context.Context, s *session, plan *roll.Plan, guarded bool) (*roll.Book, error) {
	book := a.book(s)
	if plan.Recorded && s.engine == nil {
		if _, err := book.ReadRolls(ctx, math.MaxInt64); errors.Is(err, wire.ErrNoRolls) && !guarded {
			render.Linef(a.stderr, "warning: %v, so this one cannot be listed or paused, and does not wait for DaemonSet pods", err)
			plan.Recorded, plan.Terms.WaitDaemons, plan.Terms.EvictsDaemons, plan.Terms.Taints = false, false, false, false
		} else if err != nil {
			return nil, err
		}
	} else if plan.Recorded {
		adapter, err := a.adapter(plan.Selection.Kind.Orchestrator())
		if err == nil {
			plan.Site, err = engine.Site(ctx, adapter)
		}
		return book, err
	}
	if !plan.Recorded {
		book.RollLog = &roll.Unrecorded{}
	}
	return book, nil
}

// terminal implements roll.Operator.
type terminal struct {
	app     *app
	session *session
	plan    *roll.Plan
}

func (t terminal) Open(ctx context.Context, request wire.Request) (wire.Reply, error) {
	return t.app.open(ctx, t.session, request)
}

func (t terminal) Follow(ctx context.Context, request wire.Request, reply wire.Reply) error {
	progress := render.NewProgress(t.app.stderr)
	if t.plan.Terms.AtOnce > 1 {
		progress = render.NewLines(t.app.stderr, render.Target(request.Target)+" ")
	} else if t.plan.PreDrain != "" {
		progress = render.NewLines(t.app.stderr, "") // the hook writes to the same terminal
	}
	err := t.app.follow(ctx, t.session, request, reply, progress)
	if code := exitCode(0); errors.As(err, &code) {
		return drainEnding{code, t.Name(request.Target)}
	}
	return err
}

// drainEnding is an exit code in words, for the roll's log.
type drainEnding struct {
	code   exitCode
	target string
}

func (e drainEnding) Error() string {
	words := map[exitCode]string{exitTimedOut: "timed out", exitCancelled: "was cancelled", exitFailed: "failed"}
	return "the drain of " + e.target + " " + cmp.Or(words[e.code], "did not end")
}

func (e drainEnding) Unwrap() error { return e.code }

func (e drainEnding) Is(other error) bool { return other == roll.ErrTimedOut && e.code == exitTimedOut }

func (t terminal) Say(line string) { render.Linef(t.app.stderr, "%s", line) }

func (terminal) Name(target events.Target) string { return render.Target(target) }

// Shell gives the target in variables, never in the command's text, so that a name stays text.
func (t terminal) Shell(ctx context.Context, command string, of events.RollTarget) error {
	target := of.Target
	if j, err := t.session.load(ctx, of.Drain); err == nil {
		target = j.Drain.Opened().Target // as the cluster names it
	} else if target.Kind == events.KindNomadNode {
		return err
	}
	return shell.Run(ctx, command, []string{
		"ALLCLEAR_DRAIN_ID=" + of.Drain, "ALLCLEAR_TARGET=" + string(target.Kind) + "/" + target.Name,
		"ALLCLEAR_TARGET_KIND=" + string(target.Kind), "ALLCLEAR_TARGET_NAMESPACE=" + target.Namespace,
		"ALLCLEAR_TARGET_NAME=" + cmp.Or(target.Alias, target.Name), "ALLCLEAR_TARGET_UID=" + of.UID,
	}, t.app.stderr) // stdout is for verdicts
}
