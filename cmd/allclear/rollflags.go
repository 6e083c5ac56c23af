package main

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/internal/text/when"
)

// drainFlags are the flags of drain, which check takes too.
type drainFlags struct {
	naming targetFlags
	terms  policyFlags

	plan                    roll.Plan
	maxUnavailable, maxDown string
}

// guardFlags are those that only a roll with a log can honour.
var guardFlags = []string{"wait-daemonsets", "verify", "max-down", "by-zone", "window", "max-failures", "name", "expect-replacement"}

func (f *drainFlags) register(flags *pflag.FlagSet) {
	f.naming.register(flags)
	_ = flags.MarkHidden("old") // it is taken only to be refused, with the way to wait
	f.terms.register(flags, acting)
	plan := &f.plan
	terms := &f.plan.Terms
	flags.StringVar(&f.maxUnavailable, "max-unavailable", "1", "how many targets are worked on at once: a count, or a percentage of them")
	flags.DurationVar(&plan.Interval, "interval", 0, "a delay: pause this long after finishing one target, before starting the next")
	flags.StringVar(&plan.Hooks.PostDrain, "post-drain", "", "shell command to run here once a target is complete; if it fails, the roll stops")
	flags.BoolVar(&terms.Restore, "restore", false, "reopen each target once its other steps have passed")
	flags.BoolVar(&terms.ExpectReboot, "expect-reboot", false, "after the post-drain hook, wait until the node has booted anew and is ready")
	flags.BoolVar(&terms.ExpectReplacement, "expect-replacement", false, "after the post-drain hook, wait until the node has gone and a new one that matches -l is ready")
	flags.DurationVar(&plan.HookTimeout, "hook-timeout", 0, "a limit, never a delay: end a hook that runs longer, and exit 3 (default none)")
	flags.StringVar(&plan.Identity.Name, "name", "", "the roll's name, or its ID: the same name resumes it, also with other hooks, and does nothing once it is complete")
	flags.DurationVar(&plan.RebootTimeout, "reboot-timeout", 0, "a limit, never a delay: exit 3 if a node's reboot or replacement, DaemonSet pods and --verify together take longer (default none)")
	flags.BoolVar(&plan.Restart, "restart", false, "do every target, even if an interrupted run of this command finished some")
	flags.BoolVar(&terms.WaitDaemons, "wait-daemonsets", false, "after the post-drain hook, wait until the node's DaemonSet pods or system jobs are ready again (default with --expect-reboot and --expect-replacement)")
	flags.StringVar(&plan.Hooks.Verify, "verify", "", "shell command that must pass for each target before the next; it is retried until --reboot-timeout")
	flags.StringVar(&f.maxDown, "max-down", "", "begin no node while this many are cordoned or not ready, for whatever cause: a count, or a percentage of those of -l or else of all")
	flags.BoolVar(&terms.ByZone, "by-zone", false, "finish one zone, or Nomad datacenter, before the next")
	flags.StringVar(&terms.Window, "window", "", "begin targets only in these hours, such as 'Mon-Fri 22:00-05:00 Europe/Berlin'")
	flags.IntVar(&terms.MaxFailures, "max-failures", 0, "reopen and set aside up to this many targets whose drains time out, and go on")
}

func parseShare(flag, text string) (roll.Share, error) {
	digits, percent := strings.CutSuffix(text, "%")
	count, err := strconv.Atoi(digits)
	overAll := percent && count > 100
	if err != nil || count < 1 || overAll {
		return roll.Share{}, wire.Usagef("--%s %q: give a count of 1 or more, or 1%% to 100%%", flag, text)
	}
	return roll.Share{Count: count, Percent: percent}, nil
}

func (f *drainFlags) guarded() bool {
	return slices.ContainsFunc(guardFlags, func(name string) bool {
		text, typed := f.terms.given(name)
		return typed && text != "false"
	})
}

// checked returns a plan that has no targets yet.
func (f *drainFlags) checked() (roll.Plan, error) {
	request, err := f.terms.request()
	if err != nil {
		return roll.Plan{}, err
	}
	plan := f.plan
	plan.Request = request
	plan.By = request.By
	plan.Timeout = time.Duration(request.Timeout)
	plan.Guarded = f.guarded()
	plan.WaitDaemonsGiven = f.terms.set.Changed("wait-daemonsets")

	plan.Hooks.PreDrain, _ = f.terms.given(wire.OptionPreDrain)
	plan.PreDrain = plan.Hooks.PreDrain != ""
	plan.Terms.Verify = plan.Hooks.Verify != ""
	if plan.Hooks.PostDrain != "" {
		plan.Terms.PostDrain = wire.Digest(plan.Hooks.PostDrain)
	}
	if err := f.parseLimits(&plan); err != nil {
		return roll.Plan{}, err
	}
	return plan, f.misuse(&plan)
}

// parseLimits reads the flags that say how many targets may begin, and when.
func (f *drainFlags) parseLimits(plan *roll.Plan) (err error) {
	plan.MaxUnavailable, err = parseShare("max-unavailable", f.maxUnavailable)
	if err != nil {
		return err
	}
	if f.terms.set.Changed("max-down") {
		maxDown, err := parseShare("max-down", f.maxDown)
		if err != nil {
			return err
		}
		plan.Terms.MaxDown = maxDown.Count
		plan.Terms.MaxDownPercent = maxDown.Percent
	}
	if f.terms.set.Changed("window") {
		window, err := when.ParseWindow(plan.Terms.Window)
		if err != nil {
			return wire.Usagef("--window %q: %v", plan.Terms.Window, err)
		}
		plan.Opens = window.Opens
	}
	return nil
}

// misuse returns why the flags do not go together, or nil.
func (f *drainFlags) misuse(plan *roll.Plan) error {
	terms := plan.Terms
	canReplace := terms.PostDrain != "" && f.naming.selector != ""
	switch {
	case min(plan.Interval, plan.RebootTimeout, plan.HookTimeout) < 0 || terms.MaxFailures < 0:
		return wire.Usagef("--interval, --reboot-timeout, --hook-timeout and --max-failures cannot be negative")
	case f.terms.set.Changed("name") && !isRollName(plan.Identity.Name):
		return wire.Usagef("--name %.100q: give 1 to %d bytes of printable text", plan.Identity.Name, maxRollName)
	case terms.ExpectReplacement && !canReplace:
		return wire.Usagef("--expect-replacement needs a --post-drain hook that ends the machine, and -l to know a new node by")
	case terms.ExpectReplacement && terms.ExpectReboot:
		return wire.Usagef("a node either reboots or is replaced: give --expect-reboot or --expect-replacement")
	case terms.MaxFailures > 0 && plan.Timeout == 0:
		return wire.Usagef("--max-failures counts drains that time out, so it needs --timeout")
	case f.naming.old:
		return wire.Usagef("--old only waits: use allclear wait")
	}
	return nil
}

const maxRollName = 253

// isRollName refuses an empty name, which a script's unset variable would give.
func isRollName(name string) bool {
	return strings.TrimSpace(name) != "" && len(name) <= maxRollName && render.Plain(name) == name
}
