package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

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

Several targets drain in order, and the first that does not complete stops the rest, unless --max-failures allows it.
After Ctrl-C, the same command resumes. allclear roll shows, pauses and aborts them.

--timeout, --reboot-timeout and --hook-timeout are limits: they never make anything take longer.
--settle and --interval are delays: they always do.`,
		Example: `  allclear drain node/NAME && switch-off NAME
  allclear drain -l pool=web --timeout 30m --post-drain 'patch-and-reboot "$ALLCLEAR_TARGET_NAME"' \
    --hook-timeout 20m --expect-reboot --reboot-timeout 15m --restore`,
		ValidArgsFunction: a.completeTargets(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			predictOnly, err := parseDryRun(dryRun)
			if err != nil {
				return err
			}
			r, err := a.newRoll(cmd.Context(), a.targetArgs, &flags, acting)
			if err != nil {
				return err
			}
			if dryRun == "server" {
				return a.dryRunOnServer(cmd.Context(), r)
			}
			if predictOnly {
				return r.Vet(cmd.Context(), a.printForecast)
			}
			if !r.IsRoll() {
				return r.DrainOne(cmd.Context())
			}
			return a.rollOutcome(r.Drive(cmd.Context(), func(status projectors.RollStatus) {
				if !r.Unrecorded {
					render.RollSummary(a.stderr, status)
				}
			}))
		},
	}
	flags.register(cmd.Flags())
	takeSettings(cmd)
	cmd.Flags().StringVar(&dryRun, "dry-run", "none", "say what would be done, and change nothing: none, client or server")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	return cmd
}

// rollOutcome gives the endings of a roll their exit codes.
func (a *app) rollOutcome(err error) error {
	if errors.Is(err, fsm.ErrRollMisused) {
		return wire.Usagef("%v", err)
	}
	code, hasCode := exitForRoll(err)
	if !hasCode {
		return err
	}
	for line := range strings.Lines(err.Error()) {
		render.Linef(a.stderr, "allclear: %s", strings.TrimSpace(line))
	}
	return code
}

func exitForRoll(err error) (_ exitCode, hasCode bool) {
	if errors.Is(err, fsm.ErrRollAborted) {
		return exitCancelled, true
	}
	outcome, ended := errors.AsType[*fsm.RollOutcome](err)
	if !ended {
		return exitError, false
	}
	if ofDrain, found := errors.AsType[exitCode](outcome.Fault); found {
		return ofDrain, true
	}
	if errors.As(outcome.Fault, new(*wire.UsageError)) {
		return exitUsage, true
	}
	onlySetAside := outcome.Fault == nil
	if onlySetAside || errors.Is(outcome.Fault, fsm.ErrRollOverdue) {
		return exitTimedOut, true
	}
	return exitError, true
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
		if forecast.WouldBeDenied() {
			outcome = exitOpen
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
