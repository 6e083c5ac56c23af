package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/projectors"
)

func (a *app) drainCommand() *cobra.Command {
	var flags drainFlags
	var dryRun string
	cmd := &cobra.Command{
		Use:   "drain TARGET...",
		Short: "Ask the workloads to stop, then wait until they have",
		Long: `Ask the workloads to stop, then wait until they have. It exits 0 only when all are proven stopped.

Several targets drain in order, and the first that does not complete stops the rest.
Ctrl-C detaches, and the same command resumes. allclear roll shows, pauses and aborts them.

--timeout, --reboot-timeout and --hook-timeout are limits: they never make anything take longer.
--settle and --interval are delays: they always do.`,
		Example: `  allclear drain node/NAME && switch-off NAME
  allclear drain -l pool=web --post-drain 'patch-and-reboot "$ALLCLEAR_TARGET_NAME"' --expect-reboot --restore`,
		ValidArgsFunction: completeKinds,
		RunE: func(cmd *cobra.Command, args []string) error {
			predictOnly, err := parseDryRun(dryRun)
			if err != nil {
				return err
			}
			r, err := a.newRoll(cmd.Context(), args, &flags, acting)
			if err != nil {
				return err
			}
			if dryRun == "server" {
				return a.dryRunOnServer(cmd.Context(), r)
			} else if predictOnly {
				return r.Vet(cmd.Context(), a.printForecast)
			}
			if !flags.isRoll(&r.Plan) {
				return drainOne(cmd.Context(), r)
			}
			return a.rollOutcome(r.Drive(cmd.Context(), func(status projectors.RollStatus) {
				if !r.Unrecorded {
					render.RollSummary(a.stderr, status)
				}
			}))
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().StringVar(&dryRun, "dry-run", "none", "say what would be done, and change nothing: none, client or server")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	return cmd
}

// drainOne drains a target that needs no roll. A command that was suspended does not exit 0 on an old verdict.
func drainOne(ctx context.Context, r *roll.Roll) error {
	request := r.RequestFor(r.Targets[0], true)
	reply, err := r.Operator.Open(ctx, request)
	if err == nil {
		err = r.Operator.Follow(ctx, request, reply)
	}
	if err != nil {
		return err
	}
	j, err := r.Drains.Load(context.WithoutCancel(ctx), reply.ID)
	if err != nil {
		return err
	}
	verdict := j.Drain.Verdict()
	if fsm.IsFresh(verdict.EndedAt, time.Now()) {
		return nil
	}
	why, err := r.BackAtWork(ctx, events.RollTarget{Target: verdict.Target, UID: j.Drain.Opened().UID, Drain: verdict.ID})
	if why != "" {
		return fmt.Errorf("%s %s since drain %s was complete; run this again", render.Target(verdict.Target), why, verdict.ID)
	}
	return err
}

// rollOutcome gives the endings of a roll their exit codes.
func (a *app) rollOutcome(err error) error {
	var outcome *fsm.RollOutcome
	code := exitError
	switch {
	case errors.Is(err, fsm.ErrRollMisused):
		return wire.Usagef("%v", err)
	case errors.Is(err, fsm.ErrRollAborted):
		code = exitCancelled
	case !errors.As(err, &outcome):
		return err
	case errors.As(outcome.Fault, &code):
	case outcome.Fault == nil, errors.Is(outcome.Fault, fsm.ErrRollOverdue):
		code = exitTimedOut
	}
	for line := range strings.Lines(err.Error()) {
		render.Linef(a.stderr, "allclear: %s", strings.TrimSpace(line))
	}
	return code
}

// dryRunOnServer fails like the drain if that would be refused, and exits 6 if the server would deny a step.
func (a *app) dryRunOnServer(ctx context.Context, r *roll.Roll) (outcome error) {
	for i := range r.Targets {
		forecast, err := r.Rehearse(ctx, i)
		err = cmp.Or(err, forecast.Refusal())
		if err == nil {
			err = a.printForecast(forecast)
		}
		if err != nil {
			return err
		}
		for _, finding := range forecast.With(wire.Blocks) {
			if finding.Reason == events.ReasonEvictionRefused || finding.Reason == events.ReasonTargetOpen {
				outcome = exitOpen
			}
		}
	}
	return outcome
}

func parseDryRun(value string) (bool, error) {
	switch value {
	case "none", "false":
		return false, nil
	case "client", "server", "true":
		return true, nil
	}
	return false, wire.Usagef("--dry-run %q: use none, client or server", value)
}
