package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/digest"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/roll"
	"github.com/allclear-io/allclear/internal/wire"
)

// newRoll turns the arguments and flags into a roll.
func (a *app) newRoll(ctx context.Context, args []string, flags *drainFlags, intent intent) (*roll.Roll, error) {
	plan := flags.plan
	flags.terms.policy.PreDrain = plan.PreDrain != ""
	var err error
	if plan.Request, err = flags.terms.request(); err != nil {
		return nil, err
	}
	if _, err := flags.atOnce(1); err != nil {
		return nil, err
	}
	if plan.Interval < 0 || plan.RebootTimeout < 0 {
		return nil, wire.Usagef("--interval and --reboot-timeout cannot be negative")
	}
	if flags.naming.old {
		return nil, wire.Usagef("--old only waits: use allclear wait")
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
	if plan.ExpectReboot && slices.ContainsFunc(plan.Targets, func(t events.Target) bool { return !t.Kind.IsMachine() }) {
		return nil, wire.Usagef("--expect-reboot needs whole nodes")
	}
	parts := []string{a.cluster, flags.naming.selector, plan.PreDrain, plan.PostDrain, fmt.Sprint(plan.Restore, plan.ExpectReboot)}
	for _, target := range plan.Targets {
		if !bySelector {
			parts = append(parts, render.Target(target))
		}
	}
	plan.Key = digest.Of(parts...)
	plan.AtOnce, err = flags.atOnce(len(plan.Targets))
	return &roll.Roll{
		Plan: plan, Service: s.service, Operator: terminal{a, s, &plan},
		Load: s.load, Auditor: func() (wire.Auditor, error) { return a.auditor(s) },
	}, err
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
	if t.plan.AtOnce > 1 {
		progress = render.NewLines(t.app.stderr, render.Target(request.Target)+" ")
	} else if t.plan.PreDrain != "" {
		progress = render.NewLines(t.app.stderr, "") // the hook writes to the same terminal
	}
	return t.app.follow(ctx, t.session, request, reply, progress)
}

func (t terminal) Say(line string) { render.Linef(t.app.stderr, "%s", line) }

func (terminal) Name(target events.Target) string { return render.Target(target) }

// Shell gives the target in variables, never in the command's text, so that a name stays text.
func (t terminal) Shell(ctx context.Context, command string, drain events.Opened) error {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	if runtime.GOOS == "windows" {
		cmd = exec.CommandContext(ctx, "cmd", "/C", command)
	}
	target := drain.Target
	cmd.Env = append(os.Environ(),
		"ALLCLEAR_DRAIN_ID="+drain.ID, "ALLCLEAR_TARGET="+string(target.Kind)+"/"+target.Name,
		"ALLCLEAR_TARGET_KIND="+string(target.Kind), "ALLCLEAR_TARGET_NAMESPACE="+target.Namespace,
		"ALLCLEAR_TARGET_NAME="+cmp.Or(target.Alias, target.Name), "ALLCLEAR_TARGET_UID="+drain.UID)
	cmd.Stdout, cmd.Stderr = t.app.stderr, t.app.stderr // stdout is for verdicts
	return cmd.Run()
}
