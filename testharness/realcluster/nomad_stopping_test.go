//go:build realcluster

package realcluster

import (
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

// This version calls a drain complete as soon as a service's allocations have been told to stop.
func TestNomadWithTheOriginalFault(t *testing.T) {
	onNomad(t, func(n nomad) {
		api := n.startJob(t, "api", slow)
		a := newAllclear(t)

		d := a.drain(t, nomadTarget)
		n.awaitOwnVerdict(t)
		d.explains(t, "Stopping", "kill_timeout")
		api.release(t)

		v := d.ends(t, exitComplete)
		requireNomadClear(t, v, "confirmed", api)
		requireReportedEarly(t, v, api.life)
		a.record(t, "nomad-kill-timeout-1.5.0", v)
	}, "NOMAD_VERSION=1.5.0")
}

func TestNomadSlowStops(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "kill_timeout", func(t *testing.T) {
			api := n.startJob(t, "api", slow)
			a := newAllclear(t)

			d := a.drain(t, nomadTarget)
			d.explains(t, "Stopping", "kill_timeout")
			api.release(t)

			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", api)
			equal(t, "killed", v.workload(api.uid).Killed, false)
			a.record(t, "nomad-kill-timeout", v)
		})

		n.run(t, "killed at the end of kill_timeout", func(t *testing.T) {
			stuck := n.startJob(t, "stuck", slow, func(j *nomadapi.Job) { j.TaskGroups[0].Tasks[0].KillTimeout = new(time.Second) })
			v := newAllclear(t).drain(t, nomadTarget).ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", stuck)
			equal(t, "killed", v.workload(stuck.uid).Killed, true)
		})

		n.run(t, "shutdown_delay", func(t *testing.T) {
			web := n.startJob(t, "web", slow, func(j *nomadapi.Job) { j.TaskGroups[0].Tasks[0].ShutdownDelay = 3 * time.Second })
			a := newAllclear(t)

			d := a.drain(t, nomadTarget)
			d.explains(t, "Stopping", "shutdown_delay")
			web.release(t)

			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", web)
			a.record(t, "nomad-shutdown-delay", v)
		})

		n.run(t, "poststop", func(t *testing.T) {
			db := n.startJob(t, "db", withPoststop)
			a := newAllclear(t)

			d := a.drain(t, nomadTarget)
			await(t, "the poststop task to start", db.task("cleanup").started)
			d.explains(t, "Stopping", "poststop")
			db.task("cleanup").release(t)

			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", db)
			a.record(t, "nomad-poststop", v)
		})
	})
}

// In each of these Nomad calls the drain complete while a task runs.
func TestNomadCompletesFirst(t *testing.T) {
	onNomad(t, func(n nomad) {
		outlasts := func(t *testing.T, d drain, last alloc) verdict {
			t.Helper()
			n.awaitOwnVerdict(t)
			d.reports(t, last.uid, "stopping")
			last.release(t)
			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", last)
			requireReportedEarly(t, v, last.life)
			return v
		}

		n.run(t, "system job", func(t *testing.T) {
			logs := n.startJob(t, "logs", slow, ofType(nomadapi.JobTypeSystem))
			a := newAllclear(t)
			a.record(t, "nomad-system", outlasts(t, a.drain(t, nomadTarget), logs))
		})

		n.run(t, "system job exempted", func(t *testing.T) {
			metrics, web := n.startJob(t, "metrics", ofType(nomadapi.JobTypeSystem)), n.startJob(t, "web")
			a := newAllclear(t)

			v := a.drain(t, nomadTarget, "--ignore-system").ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", web)
			equal(t, "the status of metrics", v.workload(metrics.uid).Status, "ignored")
			mentions(t, v.workload(metrics.uid).Detail, "system job")
			equal(t, "metrics runs on", metrics.running() && !metrics.asked(), true)
			a.record(t, "nomad-ignore-system", v)
		})

		n.run(t, "deadline", func(t *testing.T) {
			report := n.startJob(t, "report", slow, ofType(nomadapi.JobTypeBatch))
			a := newAllclear(t)
			v := outlasts(t, a.drain(t, nomadTarget, "--deadline", "3s"), report)
			// The log has the explanation, however briefly the status showed it.
			mentions(t, string(a.history(t, v)), "batch", "deadline")
			a.record(t, "nomad-deadline", v)
		})

		n.run(t, "force", func(t *testing.T) {
			api := n.startJob(t, "api", slow)
			a := newAllclear(t)
			a.record(t, "nomad-force", outlasts(t, a.drain(t, nomadTarget, "--force"), api))
		})

		n.run(t, "wait begins after that", func(t *testing.T) {
			db := n.startJob(t, "db", slow)
			n.startDrain(t, -time.Second)
			n.awaitOwnVerdict(t)
			a := newAllclear(t)

			v := outlasts(t, a.wait(t, nomadTarget), db)
			mentions(t, a.run(t, 0, "history", v.ID).stdout.String(), "called it done", "before the all-clear")
			a.record(t, "nomad-already-complete", v)
		})
	})
}
