//go:build realcluster

package realcluster

import (
	"testing"
)

func TestFleetNomad(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "check finds data with nowhere to go", func(t *testing.T) {
			cache, a := n.startJob(t, "cache", movable, withMigratingDisk), newAllclear(t)
			equal(t, "the longest", a.forecast(t, 0, nomadTarget).Longest, "5m0s")
			n.setEligible(t, nodeID2, false)
			a.forecast(t, exitOpen, nomadTarget).finds(t, "refuses", "DataMigrating", "--wait-data=false")
			a.forecast(t, 0, nomadTarget, "--wait-data=false")
			n.requireUnchanged(t, cache)
		})

		n.run(t, "a replacement cannot be scheduled", func(t *testing.T) {
			api := n.startJob(t, "api", movable)
			n.setEligible(t, nodeID2, false)
			d := newAllclear(t).drain(t, nomadTarget, "--wait-replacements")
			d.explains(t, "ReplacementNotReady", "cannot be scheduled")
			n.setEligible(t, nodeID2, true)
			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", api)
			replacement := n.record(t, n.awaitAllocs(t, "api", node2, 1)[0])
			equal(t, "whether it started before the all-clear", replacement.TaskStates["main"].StartedAt.Before(v.EndedAt), true)
		})

		n.run(t, "a roll waits for system jobs, and for work that has no other node", func(t *testing.T) {
			n.startJob(t, "pinned")
			n.startJob(t, "agent", ofType("system"))
			p := newAllclear(t).run(t, exitComplete, "drain", nomadTarget, "nomad-node/"+node2, "--restore", "--wait-daemonsets", "--timeout", "1m")
			mentions(t, p.stderr.String(), "the system jobs of nomad-node/"+node1, "2 of 2 done")
			n.awaitAllocs(t, "pinned", node1, 1)
		})

		n.run(t, "rolls a datacenter", func(t *testing.T) {
			n.startJob(t, "web", movable)
			a, hooks := newAllclear(t), newHookLog(t)
			verdicts := a.run(t, exitComplete, "drain", "nomad-nodes", "-l", "datacenter=dc1", "--restore", "--by-zone", "--max-down", "1", "-o", "json",
				"--pre-drain", findsLife, "--post-drain", "! "+findsLife+" && "+hooks.writes("$ALLCLEAR_TARGET $ALLCLEAR_TARGET_NAME")).verdicts(t, 2)
			hooks.requireLines(t, "nomad-node/"+nodeID1+" "+node1, "nomad-node/"+nodeID2+" "+node2)
			for _, v := range verdicts {
				equal(t, "the eligibility", n.node(t, v.Target.Name).SchedulingEligibility, "eligible")
				requireCovered(t, "the holds", v, a.timeline(t, v).heldBy(""))
			}
		})
	})
}
