package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allclear-io/allclear/events"
)

// Coverage counts what was reached. A blocker counts once for each world that showed it.
type Coverage map[string]int

// Add adds another's counts.
func (c Coverage) Add(other Coverage) {
	for name, count := range other {
		c[name] += count
	}
}

func (c Coverage) String() string {
	var table strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&table, "%9d  %s\n", c[name], name)
	}
	return table.String()
}

// Missing returns what the orchestrator can show, and was never reached.
func (c Coverage) Missing(orchestrator events.Orchestrator) (missing []string) {
	expect := func(group, names string) { missing = append(missing, c.lacks(group, names)...) }
	expect("outcome", "complete timed_out cancelled failed")
	expect("grade", "confirmed attested presumed")
	expect("blocker", "TargetOpen Running Stopping NodeUnreachable Unverified VolumeAttached ReplacementNotReady Settling StaleView PreDrainHook FinalCheck")
	expect("log", "damaged")
	expect("drain", "noticed joined")
	expect("change", "close restore")
	expect("heard", "stop readiness")
	if orchestrator == events.Kubernetes {
		expect("blocker", "DisruptionBudget EvictionRefused Protected Returning DoNotDisrupt DrainOrder")
		expect("target", "node deployment")
		expect("change", "stop detach")
		expect("heard", "list lease")
	} else {
		expect("blocker", "DataMigrating")
		expect("target", "nomad-node nomad-job")
		expect("change", "halt")
		expect("heard", "client")
	}
	return missing
}

// missingOfRolls returns what a roll can do or meet, and was never reached.
func (c Coverage) missingOfRolls() []string {
	const steps = "pending drain post-drain reboot new-node daemonsets restore replacements done "
	return slices.Concat(
		c.lacks("step", steps+"set-aside left-out"),
		c.lacks("outage-in", steps),
		c.lacks("fact", "open attach pause resume abort finish fail report hand-on join taint untaint"),
		c.lacks("fact", "admit drain begin pass fail-step queue set-aside skip leave-out reopened cede"),
		c.lacks("exit", "complete done-already failed overdue set-aside aborted interrupted killed refused damaged"),
		c.lacks("hook", "passes fails hangs bricks"),
		c.lacks("fault", "interrupt kill suspend write lost-tail outage lag expiry"),
		c.lacks("fault", "uncordon restore cordon hand-drain reboot add delete relabel"),
		c.lacks("limit", "counted"),
		c.lacks("closing", "inherited"),
	)
}

// missingOfGuard returns what a guarded drain can meet, and was never reached.
func (c Coverage) missingOfGuard() []string {
	return slices.Concat(
		c.lacks("held", "kubectl cluster-api karpenter"),
		c.lacks("refusal", "ReplacementNotReady DoNotDisrupt DrainOrder Stopping VolumeAttached NodeUnreachable"),
		c.lacks("yes", "considered unanswered impatient unguarded"),
		c.lacks("outcome", "complete cancelled"),
		c.lacks("change", "detach"),
		c.lacks("guard", "released gave-way"),
	)
}

func (c Coverage) lacks(group, names string) (missing []string) {
	for name := range strings.FieldsSeq(names) {
		if c[group+" "+name] == 0 {
			missing = append(missing, group+" "+name)
		}
	}
	return missing
}
