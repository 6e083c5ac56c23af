package main

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/allclear-io/allclear/cmd/allclear/internal/shell"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/projectors"
)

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
	err := t.app.follow(ctx, t.session, request, reply, t.progress(request.Target))
	if code, ended := errors.AsType[exitCode](err); ended {
		return drainEnding{code, render.Target(request.Target)}
	}
	return err
}

// progress draws in place only if nothing else writes to the terminal: no other drain, and no pre-drain hook.
func (t terminal) progress(target events.Target) render.Progress {
	if t.plan.Terms.AtOnce > 1 {
		return render.NewLines(t.app.stderr, render.Target(target)+" ")
	}
	if t.plan.PreDrain {
		return render.NewLines(t.app.stderr, "")
	}
	return render.NewProgress(t.app.stderr)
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

// Shell gives the target in variables, never in the command's text, so that a name stays text.
func (t terminal) Shell(ctx context.Context, command string, of events.RollTarget) error {
	target := of.Target
	return shell.Run(ctx, command, []string{
		"ALLCLEAR_DRAIN_ID=" + of.Drain, "ALLCLEAR_TARGET=" + string(target.Kind) + "/" + target.Name,
		"ALLCLEAR_TARGET_KIND=" + string(target.Kind), "ALLCLEAR_TARGET_NAMESPACE=" + target.Namespace,
		"ALLCLEAR_TARGET_NAME=" + cmp.Or(target.Alias, target.Name), "ALLCLEAR_TARGET_UID=" + of.UID,
	}, t.app.stderr) // stdout is for verdicts
}

// drainLogs implements roll.Drains.
type drainLogs struct {
	app     *app
	session *session
	auditor func() (wire.Auditor, error)
}

func (a *app) drainLogs(s *session) drainLogs {
	return drainLogs{a, s, sync.OnceValues(func() (wire.Auditor, error) { return a.auditor(s) })}
}

func (d drainLogs) Load(ctx context.Context, id string) (*journal.Journal, error) {
	return d.session.load(ctx, id)
}

func (d drainLogs) Latest(ctx context.Context, target events.Target) ([]projectors.Pointer, error) {
	return d.session.store.Pointers(ctx, d.app.cluster, target)
}

func (d drainLogs) Auditor() (wire.Auditor, error) { return d.auditor() }
