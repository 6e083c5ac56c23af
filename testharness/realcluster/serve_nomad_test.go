//go:build realcluster

package realcluster

import (
	"os/exec"
	"syscall"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

func TestServeNoticesNomad(t *testing.T) {
	onNomad(t, func(n nomad) {
		nomadDrain := func(node string) {
			spawn(t, exec.Command("nomad", "node", "drain", "-enable", "-yes", "-detach", node)).exits(t, 0)
		}
		agent := n.startJob(t, "agent", slow, ofType(nomadapi.JobTypeSystem))
		r := startService(t, "--max-requests", "10")
		nomadDrain(nodeID1)
		n.awaitOwnVerdict(t)
		r.reports(t, nodeID1, 1, agent.uid, "stopping")
		agent.release(t)
		first := r.completes(t, nodeID1, 1)
		requireNomadClear(t, first.verdict, "confirmed", agent)
		equal(t, "the tool", first.Tool, "nomad")

		// The other node's drain shows that the restarted service has looked at the cluster.
		r.stop(t, syscall.SIGTERM)
		r.launch(t)
		nomadDrain(nodeID2)
		r.completes(t, nodeID2, 1)
		equal(t, "the number of drains after a restart", len(r.drains(t, nodeID1)), 1)
		equal(t, "the drain that an absent subscriber gets", onlyOutcome(t, first.Subject).ID, first.ID)

		n.setEligible(t, nodeID1, true)
		next := n.awaitAllocs(t, "agent", node1, 1)[0]
		n.setEligible(t, nodeID1, false)
		nomadDrain(nodeID2)
		r.completes(t, nodeID2, 2)
		equal(t, "the number of drains after bare ineligibility", len(r.drains(t, nodeID1)), 1)

		nomadDrain(nodeID1)
		r.reports(t, nodeID1, 2, next.uid, "stopping")
		next.release(t)
		second := r.completes(t, nodeID1, 2)
		requireNomadClear(t, second.verdict, "confirmed", next)
		requireAnnounced(t, connect(t), first, second)
	})
}
