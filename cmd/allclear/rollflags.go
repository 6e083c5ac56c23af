package main

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/events"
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
	f.terms.register(flags, acting)
	plan := &f.plan
	terms := &f.plan.Terms
	flags.StringVar(&f.maxUnavailable, "max-unavailable", "1", "how many targets are worked on at once: a count, or a percentage of them")
	flags.DurationVar(&plan.Interval, "interval", 0, "a delay: pause this long after finishing one target, before starting the next")
	flags.StringVar(&plan.Hooks.PostDrain, "post-drain", "", "shell command to run here once a target is complete; if it fails, the roll stops")
	flags.BoolVar(&terms.Restore, "restore", false, "reopen each target after its post-drain hook")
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

// share reads a count, or a percentage.
func share(flag, text string) (count int, percent bool, err error) {
	digits, percent := strings.CutSuffix(text, "%")
	count, err = strconv.Atoi(digits)
	if err != nil || count < 1 || percent && count > 100 {
		return 0, false, wire.Usagef("--%s %q: give a count of 1 or more, or 1%% to 100%%", flag, text)
	}
	return count, percent, nil
}

// atOnce rounds a percentage down, but to no less than one.
func (f *drainFlags) atOnce(targets int) (int, error) {
	count, percent, err := share("max-unavailable", f.maxUnavailable)
	if percent {
		count = targets * count / 100
	}
	return max(min(count, targets), 1), err
}

func (f *drainFlags) guarded() bool {
	return slices.ContainsFunc(guardFlags, func(name string) bool {
		return f.terms.set.Changed(name) && f.terms.set.Lookup(name).Value.String() != "false"
	})
}

// checked returns a plan that has no targets yet.
func (f *drainFlags) checked() (plan roll.Plan, err error) {
	plan = f.plan
	plan.Hooks.PreDrain, _ = f.terms.given(wire.OptionPreDrain)
	plan.PreDrain = plan.Hooks.PreDrain != ""
	plan.Request, err = f.terms.request()
	if err != nil {
		return plan, err
	}
	plan.By = plan.Request.By
	plan.Timeout = time.Duration(plan.Request.Timeout)
	terms := &plan.Terms
	if _, err := f.atOnce(1); err != nil {
		return plan, err
	}
	if f.terms.set.Changed("max-down") {
		terms.MaxDown, terms.MaxDownPercent, err = share("max-down", f.maxDown)
		if err != nil {
			return plan, err
		}
	}
	if f.terms.set.Changed("window") {
		window, err := when.ParseWindow(terms.Window)
		plan.Opens = window.Opens
		if err != nil {
			return plan, wire.Usagef("--window %q: %v", terms.Window, err)
		}
	}
	terms.Verify = plan.Hooks.Verify != ""
	if plan.Hooks.PostDrain != "" {
		terms.PostDrain = wire.Digest(plan.Hooks.PostDrain)
	}
	switch {
	case plan.Interval < 0 || plan.RebootTimeout < 0 || plan.HookTimeout < 0 || terms.MaxFailures < 0:
		err = wire.Usagef("--interval, --reboot-timeout, --hook-timeout and --max-failures cannot be negative")
	case f.terms.set.Changed("name") && !isRollName(plan.Identity.Name):
		err = wire.Usagef("--name %.100q: give 1 to %d bytes of printable text", plan.Identity.Name, maxRollName)
	case terms.ExpectReplacement && (terms.PostDrain == "" || f.naming.selector == ""):
		err = wire.Usagef("--expect-replacement needs a --post-drain hook that ends the machine, and -l to know a new node by")
	case terms.ExpectReplacement && terms.ExpectReboot:
		err = wire.Usagef("a node either reboots or is replaced: give --expect-reboot or --expect-replacement")
	case terms.MaxFailures > 0 && plan.Request.Timeout == 0:
		err = wire.Usagef("--max-failures counts drains that time out, so it needs --timeout")
	case f.naming.old:
		err = wire.Usagef("--old only waits: use allclear wait")
	}
	return plan, err
}

const maxRollName = 253

// isRollName refuses an empty name, which a script's unset variable would give.
func isRollName(name string) bool {
	return strings.TrimSpace(name) != "" && len(name) <= maxRollName && render.Plain(name) == name
}

// fit settles the terms that depend on the targets.
func (f *drainFlags) fit(plan *roll.Plan) (err error) {
	terms := &plan.Terms
	policy := plan.Request.Policy
	kind := plan.Selection.Kind
	for flag, given := range map[string]bool{
		"expect-reboot": terms.ExpectReboot, "expect-replacement": terms.ExpectReplacement,
		"wait-daemonsets": terms.WaitDaemons, "max-down": terms.MaxDown > 0, "by-zone": terms.ByZone,
	} {
		if given && slices.ContainsFunc(plan.Targets, func(t events.Target) bool { return !t.Kind.IsMachine() || t.Kind != kind && flag != "expect-reboot" }) {
			return wire.Usagef("--%s needs whole nodes, of one orchestrator", flag)
		}
	}
	stopsDaemons := policy.EvictDaemons || kind == events.KindNomadNode && !policy.IgnoreSystem
	terms.EvictsDaemons = stopsDaemons && !terms.ExpectReplacement // a new node is open from the start
	canReturn := !terms.EvictsDaemons || terms.Restore
	if !f.terms.set.Changed("wait-daemonsets") {
		terms.WaitDaemons = (terms.ExpectReboot || terms.ExpectReplacement) && canReturn
	} else if terms.WaitDaemons && !canReturn {
		return wire.Usagef("--wait-daemonsets needs --restore here, since what the drain stops comes back only once the node is reopened")
	}
	terms.EvictsDaemons = terms.EvictsDaemons && terms.WaitDaemons
	terms.Taints = policy.Gentle && kind == events.KindNode && len(plan.Targets) > 1
	terms.AtOnce, err = f.atOnce(len(plan.Targets))
	return err
}
