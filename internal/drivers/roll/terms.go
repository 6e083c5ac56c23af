package roll

import (
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Share is a count, or a percentage.
type Share struct {
	Count   int
	Percent bool
}

// of rounds a percentage down, but to no less than one.
func (s Share) of(total int) int {
	count := s.Count
	if s.Percent {
		count = total * count / 100
	}
	return max(min(count, total), 1)
}

// IsRoll is false for the drain of one target with nothing around it.
func (p *Plan) IsRoll() bool {
	several := p.BySelector || len(p.Targets) > 1
	hasSteps := p.PreDrain || fsm.FollowsUp(p.Terms)
	return several || hasSteps || p.Guarded
}

// MayHaveEndedAll reports whether an earlier run may be why the selector picks nothing.
func (p *Plan) MayHaveEndedAll() bool { return p.Hooks.PostDrain != "" || p.Identity.Name != "" }

// NoTargets returns the error for a selector that picks nothing.
func (p *Plan) NoTargets() error {
	return fmt.Errorf("no %s matches %q", p.Selection.Kind, p.Selection.Selector)
}

// Fit settles the terms that depend on the targets.
func (p *Plan) Fit() error {
	if err := p.requireWholeNodes(); err != nil {
		return err
	}
	if err := p.fitDaemons(); err != nil {
		return err
	}
	p.Terms.Taints = p.Request.Policy.Gentle && p.Selection.Kind == events.KindNode && len(p.Targets) > 1
	p.Terms.AtOnce = p.MaxUnavailable.of(len(p.Targets))
	return nil
}

func (p *Plan) requireWholeNodes() error {
	notNodes := slices.ContainsFunc(p.Targets, func(t events.Target) bool { return !t.Kind.IsMachine() })
	mixed := notNodes || slices.ContainsFunc(p.Targets, func(t events.Target) bool { return t.Kind != p.Selection.Kind })
	for _, flag := range []struct {
		name    string
		misused bool
	}{
		{"expect-reboot", p.Terms.ExpectReboot && notNodes},
		{"expect-replacement", p.Terms.ExpectReplacement && mixed},
		{"wait-daemonsets", p.Terms.WaitDaemons && mixed},
		{"max-down", p.Terms.MaxDown > 0 && mixed},
		{"by-zone", p.Terms.ByZone && mixed},
	} {
		if flag.misused {
			return wire.Usagef("--%s needs whole nodes, of one orchestrator", flag.name)
		}
	}
	return nil
}

// fitDaemons settles whether the roll waits for a node's daemons, and whether it must reopen the node first.
func (p *Plan) fitDaemons() error {
	terms := &p.Terms
	stopsSystemJobs := p.Selection.Kind == events.KindNomadNode && !p.Request.Policy.IgnoreSystem
	stopsDaemons := p.Request.Policy.EvictDaemons || stopsSystemJobs
	awayUntilReopened := stopsDaemons && !terms.ExpectReplacement // a new node is open from the start
	canReturn := !awayUntilReopened || terms.Restore
	if !p.WaitDaemonsGiven {
		restarts := terms.ExpectReboot || terms.ExpectReplacement
		terms.WaitDaemons = restarts && canReturn
	}
	if terms.WaitDaemons && !canReturn {
		return wire.Usagef("--wait-daemonsets needs --restore here, since what the drain stops comes back only once the node is reopened")
	}
	terms.EvictsDaemons = awayUntilReopened && terms.WaitDaemons
	return nil
}

// Identify makes the key as every release has, so that their rolls resume. The selector is that of -l, as it was typed.
func (p *Plan) Identify(cluster, selector string) {
	var named []string
	if !p.BySelector {
		for _, target := range p.Targets {
			named = append(named, p.Describe(target))
		}
	}
	command := []string{cluster, selector, p.Hooks.PreDrain, p.Hooks.PostDrain, fmt.Sprint(p.Terms.Restore, p.Terms.ExpectReboot)}
	if p.Terms.ExpectReplacement {
		command = append(command, "--expect-replacement")
	}
	p.Identity.Key = wire.Digest(slices.Concat(command, named)...)

	slices.Sort(named)
	scope := []string{string(p.Selection.Kind), selector}
	p.Identity.Scope = wire.Digest(slices.Concat(scope, named)...)
}

// Unrecord fits the roll to a service that is too old to keep its log, or fails if the roll needs one.
// The scratch log dies with the command.
func (r *Roll) Unrecord(scratch wire.Rolls, inspectsNodes bool) error {
	guardsInVain := r.Guarded && !inspectsNodes
	if r.Identity.Name != "" || guardsInVain {
		return fmt.Errorf("%w; upgrade it first", wire.ErrNoRolls)
	}
	warning := "so this one cannot be listed or paused, and other rolls do not see it"
	if !inspectsNodes {
		warning += "; nor does it wait for DaemonSet pods"
		r.Terms.WaitDaemons = false
		r.Terms.EvictsDaemons = false
	}
	r.sayf("warning: %v, %s", wire.ErrNoRolls, warning)
	r.Unrecorded = true
	r.Terms.Taints = false
	r.Rolls.Log = scratch
	return nil
}
