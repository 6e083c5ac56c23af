//go:build realcluster

package realcluster

import (
	"os"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

func TestNomadTokensWithNoRecord(t *testing.T) {
	onNomad(t, func(n nomad) {
		file, err := os.ReadFile("../../deploy/nomad-policy.hcl")
		must(t, err)
		shipped, denied := string(file), `namespace "`+namespace+`" { policy = "deny" }`
		_, err = n.api.Namespaces().Register(&nomadapi.Namespace{Name: namespace}, nil)
		must(t, err)
		grant := func(t *testing.T, policy nomadapi.ACLPolicy) {
			t.Helper()
			_, err := n.api.ACLPolicies().Upsert(&policy, nil)
			must(t, err)
		}

		n.setEligible(t, nodeID1, false)
		n.register(t, "operator", movable, func(j *nomadapi.Job) { j.TaskGroups[0].Tasks[0].Identity = &nomadapi.WorkloadIdentity{File: true} })
		identity, err := os.ReadFile(rigPath(node2, "alloc", n.awaitAllocs(t, "operator", node2, 1)[0].uid, "main", "secrets", "nomad_token"))
		must(t, err)
		n.setEligible(t, nodeID1, true)

		// To whoever is denied its namespace, the node looks drained and empty.
		hidden := n.startJob(t, "hidden", slow, inNamespace(namespace))
		n.startDrain(t, -1)
		n.awaitOwnVerdict(t)

		t.Run("a workload identity", func(t *testing.T) {
			grant(t, nomadapi.ACLPolicy{Name: "operator", Rules: shipped + denied, JobACL: &nomadapi.JobACL{Namespace: "default", JobID: "operator"}})
			grant(t, nomadapi.ACLPolicy{Name: "anonymous", Rules: shipped})
			a := newAllclear(t, "NOMAD_TOKEN="+string(identity))
			v := a.verdict(t, exitTimedOut, "wait", nomadTarget, "--timeout", outOfTime)
			mentions(t, v.blocker("StaleView").Message, "workload identity", "NOMAD_TOKEN")
			a.forecast(t, exitOpen, nomadTarget).finds(t, "blocks", "StaleView", "workload identity")
			equal(t, "the hidden task runs", hidden.running(), true)
		})

		t.Run("no token", func(t *testing.T) {
			grant(t, nomadapi.ACLPolicy{Name: "anonymous", Rules: shipped + denied})
			d := newAllclear(t, "NOMAD_TOKEN=").wait(t, nomadTarget)
			d.explains(t, "StaleView", `read-job on namespace "`+namespace+`"`)
			grant(t, nomadapi.ACLPolicy{Name: "anonymous", Rules: shipped})
			d.reports(t, hidden.uid, "stopping")
			hidden.release(t)
			requireNomadClear(t, d.ends(t, exitComplete), "confirmed", hidden)
		})
	}, "ACL=1")
}
