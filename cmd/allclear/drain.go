package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/roll"
	"github.com/allclear-io/allclear/internal/wire"
)

// drainFlags are the flags of drain, which check takes too.
type drainFlags struct {
	naming targetFlags
	terms  policyFlags

	plan           roll.Plan
	maxUnavailable string
}

func (f *drainFlags) register(flags *pflag.FlagSet) {
	f.naming.register(flags)
	f.terms.register(flags, acting)
	flags.StringVar(&f.maxUnavailable, "max-unavailable", "1", "how many targets are worked on at once: a count, or a percentage of them")
	flags.DurationVar(&f.plan.Interval, "interval", 0, "a delay: pause this long after finishing one target, before starting the next")
	flags.StringVar(&f.plan.PreDrain, "pre-drain", "", "shell command to run here before each target is touched; if it fails, the drain fails")
	flags.StringVar(&f.plan.PostDrain, "post-drain", "", "shell command to run here once a target is complete; if it fails, the batch stops")
	flags.BoolVar(&f.plan.Restore, "restore", false, "reopen each target after its post-drain hook")
	flags.BoolVar(&f.plan.ExpectReboot, "expect-reboot", false, "after the post-drain hook, wait until the node has booted anew and is ready")
	flags.DurationVar(&f.plan.RebootTimeout, "reboot-timeout", 0, "a limit, never a delay: give up on a reboot after this long, with exit code 3 (default none)")
	flags.BoolVar(&f.plan.Restart, "restart", false, "do every target, even if an interrupted run of this command finished some")
}

// atOnce rounds a percentage down, but to no less than one.
func (f *drainFlags) atOnce(targets int) (int, error) {
	digits, percent := strings.CutSuffix(f.maxUnavailable, "%")
	count, err := strconv.Atoi(digits)
	if err != nil || count < 1 || percent && count > 100 {
		return 0, wire.Usagef("--max-unavailable %q: give a count of 1 or more, or 1%% to 100%%", f.maxUnavailable)
	}
	if percent {
		count = targets * count / 100
	}
	return max(min(count, targets), 1), nil
}

func (a *app) drainCommand() *cobra.Command {
	var flags drainFlags
	var dryRun string
	cmd := &cobra.Command{
		Use:   "drain TARGET...",
		Short: "Ask the workloads to stop, then wait until they have",
		Long: `Ask the workloads to stop, then wait until they have. It exits 0 only when all are proven stopped.

Several targets drain in order, and the first that does not complete stops the rest.
Ctrl-C detaches, and the same command resumes.

--timeout and --reboot-timeout are limits: they never make anything take longer.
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
			if predictOnly {
				return r.Vet(cmd.Context(), a.printForecast)
			}
			if err = r.Run(cmd.Context()); errors.Is(err, roll.ErrNoReboot) {
				render.Linef(a.stderr, "allclear: %v", err)
				return exitTimedOut
			}
			return err
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().StringVar(&dryRun, "dry-run", "none", "say what would be done, and change nothing: none, client or server")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	return cmd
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
