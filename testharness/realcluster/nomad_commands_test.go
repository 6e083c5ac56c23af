//go:build realcluster

package realcluster

import (
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

func TestNomadCommands(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "Nomad's drain is cancelled and the node kept ineligible", func(t *testing.T) {
			report := n.startJob(t, "report", ofType(nomadapi.JobTypeBatch))
			n.startDrain(t, time.Hour)
			a := newAllclear(t)

			d := a.wait(t, nomadTarget)
			mentions(t, d.explains(t, "Running", "batch").blocker("Running").Message, "deadline")
			n.stopDrain(t, false)

			v := d.ends(t, exitCancelled)
			equal(t, "the state", v.State, "cancelled")
			equal(t, "the eligibility", n.eligible(t), false)
			equal(t, "report runs on", report.running(), true)
			a.record(t, "nomad-cancelled", v)
		})

		n.run(t, "cancel and restore", func(t *testing.T) {
			// The first replacement has nowhere to go, so the second allocation is never let go.
			n.register(t, "web", copies(2))
			n.awaitAllocs(t, "web", node1, 2)
			a := newAllclear(t)

			d := a.drain(t, nomadTarget, "--no-deadline")
			d.until(t, "one allocation to stop", func(v verdict) bool { return len(v.Workloads) >= 2 && len(v.Blockers) == 1 })
			d.explains(t, "Running", "(max_parallel 1)")
			a.run(t, 0, "cancel", nomadTarget)
			equal(t, "Nomad's drain", n.node(t, nodeID1).LastDrain.Status, nomadapi.DrainStatusCanceled)
			v := d.ends(t, exitCancelled)
			equal(t, "the eligibility after cancel", n.eligible(t), false)

			a.run(t, 0, "restore", nomadTarget)
			equal(t, "the eligibility after restore", n.eligible(t), true)
			a.record(t, "nomad-max-parallel", v)
		})

		n.run(t, "an allocation too young to migrate", func(t *testing.T) {
			n.startJob(t, "young", func(j *nomadapi.Job) { j.Update = &nomadapi.UpdateStrategy{MinHealthyTime: new(4 * time.Minute)} })
			newAllclear(t).drain(t, nomadTarget).explains(t, "Running", "min_healthy_time")
		})

		n.run(t, "restore runs a job again", func(t *testing.T) {
			api := n.startJob(t, "api")
			a := newAllclear(t)
			api.endedBefore(t, a.drain(t, "nomad-job/api").ends(t, exitComplete).EndedAt)

			a.run(t, 0, "restore", "nomad-job/api")
			equal(t, "api runs", n.awaitAllocs(t, "api", node1, 1)[0].running(), true)
		})

		n.run(t, "parameterized job with a running child", func(t *testing.T) {
			n.register(t, "encode", slow, ofType(nomadapi.JobTypeBatch), func(j *nomadapi.Job) {
				j.ParameterizedJob = &nomadapi.ParameterizedJobConfig{}
			})
			dispatched, _, err := n.api.Jobs().Dispatch("encode", nil, nil, "", nil)
			must(t, err)
			child := n.awaitAllocs(t, dispatched.DispatchedJobID, node1, 1)[0]
			a := newAllclear(t)

			d := a.drain(t, "nomad-job/encode")
			d.reports(t, child.uid, "stopping")
			child.release(t)

			v := d.ends(t, exitComplete)
			equal(t, "the evidence for the child", v.workload(child.uid).Evidence, "confirmed")
			child.endedBefore(t, v.EndedAt)
			a.record(t, "nomad-parameterized", v)
		})

		n.run(t, "parameterized and periodic job with a running grandchild", func(t *testing.T) {
			n.register(t, "nightly", slow, ofType(nomadapi.JobTypeBatch), func(j *nomadapi.Job) {
				j.ParameterizedJob = &nomadapi.ParameterizedJobConfig{}
				j.Periodic = &nomadapi.PeriodicConfig{Spec: new("0 0 1 1 *"), SpecType: new(nomadapi.PeriodicSpecCron)}
			})
			dispatched, _, err := n.api.Jobs().Dispatch("nightly", nil, nil, "", nil)
			must(t, err)
			evaluationID, _, err := n.api.Jobs().PeriodicForce(dispatched.DispatchedJobID, nil)
			must(t, err)
			evaluation, _, err := n.api.Evaluations().Info(evaluationID, nil)
			must(t, err)
			grandchild := n.awaitAllocs(t, evaluation.JobID, node1, 1)[0]

			d := newAllclear(t).drain(t, "nomad-job/nightly")
			d.reports(t, grandchild.uid, "stopping")
			grandchild.release(t)
			grandchild.endedBefore(t, d.ends(t, exitComplete).EndedAt)
		})

		n.run(t, "a node by ID and by prefix", func(t *testing.T) {
			a := newAllclear(t)
			for _, name := range []string{nodeID1, nodeID1[:8]} {
				requireNomadClear(t, a.verdict(t, exitComplete, "drain", "nomad-node/"+name), "confirmed")
			}
		})
	})
}
