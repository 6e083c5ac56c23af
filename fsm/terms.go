package fsm

import (
	"cmp"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Several commands may share one drain. None of them loses a gate by that.

// Join returns the drain's terms once a command has joined it, and whether that takes over a drain which only
// observed. Waived has the default gates that the command switches off by name, and not merely by default.
func (d *Drain) Join(asked events.Terms, waived events.Policy) (terms events.Terms, takesOver bool) {
	terms = d.opened.Terms
	open := terms.Policy
	if asked.Policy.Act && !open.Act {
		terms = asked
		terms.Policy = withGates(asked.Policy, withWaivers(open, waived))
		terms.Policy.Guard = open.Guard
		return terms, true
	}
	// What a joiner leaves unsaid is the open drain's to say, but a batch asks for gates without naming them.
	terms.Policy = withGates(open, withWaivers(asked.Policy, open))
	return terms, false
}

// withGates adds the gates of another policy.
func withGates(policy, other events.Policy) events.Policy {
	// Replacements without a place are excused only if all who wait for replacements excuse them.
	allExcuse := policy.Reopens == policy.WaitReplacements && other.Reopens == other.WaitReplacements
	policy.Reopens = allExcuse && (policy.Reopens || other.Reopens)
	policy.WaitReplacements = policy.WaitReplacements || other.WaitReplacements
	policy.Settle = max(policy.Settle, other.Settle)
	policy.FailOnKilled = policy.FailOnKilled || other.FailOnKilled
	policy.RequireNodeCheck = policy.RequireNodeCheck || other.RequireNodeCheck
	policy.AcceptPresumed = policy.AcceptPresumed && other.AcceptPresumed
	policy.SkipVolumes = policy.SkipVolumes && other.SkipVolumes
	policy.SkipData = policy.SkipData && other.SkipData
	return policy
}

// withWaivers switches off each gate that is on by default, and that the other policy has switched off.
func withWaivers(policy, other events.Policy) events.Policy {
	policy.AcceptPresumed = policy.AcceptPresumed || other.AcceptPresumed
	policy.SkipVolumes = policy.SkipVolumes || other.SkipVolumes
	policy.SkipData = policy.SkipData || other.SkipData
	return policy
}

type termsChanged events.Terms

func (f termsChanged) isNews(d *Drain) bool { return f.Policy != d.opened.Policy }

func (f termsChanged) apply(d *Drain) {
	// An earlier release would drop this gate, which it does not know.
	f.Policy.RequireNodeCheck = f.Policy.RequireNodeCheck || d.opened.Policy.RequireNodeCheck
	f.Policy.Guard = cmp.Or(d.opened.Policy.Guard, f.Policy.Guard) // and no command takes the guard off
	d.opened.Terms = events.Terms(f)
	if d.log.rules == firstRules {
		d.quiet.until = time.Time{}
	}
	d.settle()
	d.regradeAll()
	d.enterMigration()
	if d.log.rules > firstRules {
		for _, m := range d.scope.order {
			d.failFor(m)
		}
	}
}
