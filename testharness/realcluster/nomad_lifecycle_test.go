//go:build realcluster

package realcluster

import (
	"slices"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

// withShortHooks adds a task for each lifecycle hook, which ends at once.
func withShortHooks(j *nomadapi.Job) {
	for _, hook := range []string{nomadapi.TaskLifecycleHookPrestart, nomadapi.TaskLifecycleHookPoststart, nomadapi.TaskLifecycleHookPoststop} {
		short := task(hook, "true")
		short.Lifecycle = &nomadapi.TaskLifecycle{Hook: hook}
		j.TaskGroups[0].AddTask(short)
	}
}

func TestNomadRollAwaitsASystemJobWithLifecycleTasks(t *testing.T) {
	onNomad(t, func(n nomad) {
		agent := n.startJob(t, "agent", ofType("system"), withShortHooks)
		await(t, "the poststart task to end", func() bool { return n.record(t, agent).TaskStates["poststart"].State == "dead" })
		equal(t, "the poststop task's state", n.record(t, agent).TaskStates["poststop"].State, "pending")

		p := newAllclear(t).run(t, exitComplete, "drain", nomadTarget, "--restore", "--wait-daemonsets", "--timeout", "1m")
		mentions(t, p.stderr.String(), "the system jobs of "+nomadTarget)
		back := slices.ContainsFunc(n.allocations(t), func(a *nomadapi.AllocationListStub) bool {
			return a.ID != agent.uid && a.ClientStatus == nomadapi.AllocClientStatusRunning
		})
		equal(t, "whether the job runs again when the roll ends", back, true)
	})
}
