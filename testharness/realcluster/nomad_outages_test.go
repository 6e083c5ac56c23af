//go:build realcluster

package realcluster

import (
	"os"
	"strings"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

// drainLost freezes the first client and drains it, until Nomad has written the allocation off and
// calls the drain complete. The task runs on.
func (n nomad) drainLost(t *testing.T, a allclear, lost alloc) drain {
	t.Helper()
	freeze(t, node1)
	d := a.drain(t, nomadTarget)
	await(t, "the allocation to be lost", func() bool { return n.record(t, lost).ClientStatus == nomadapi.AllocClientStatusLost })
	n.awaitOwnVerdict(t)
	d.reports(t, lost.uid, "unverified")
	d.explains(t, "NodeUnreachable", "attest")
	equal(t, "the lost task runs", lost.running(), true)
	return d
}

func TestNomadLostClientReturns(t *testing.T) {
	onNomad(t, func(n nomad) {
		api := n.startJob(t, "api", slow)
		a := newAllclear(t)

		d := n.drainLost(t, a, api)
		thaw(t, node1)
		await(t, "api to get SIGTERM", api.asked)
		d.reports(t, api.uid, "stopping", "unverified")
		api.release(t)

		v := d.ends(t, exitComplete)
		requireNomadClear(t, v, "confirmed", api)
		a.record(t, "nomad-lost", v)
	}, quickToLose)
}

func TestNomadLostClientIsAttested(t *testing.T) {
	onNomad(t, func(n nomad) {
		api := n.startJob(t, "api")
		a := newAllclear(t)
		const reason = "powered off at the rack"

		d := n.drainLost(t, a, api)
		crash(t, node1)
		must(t, os.WriteFile(api.file("asked"), nil, 0o644)) // Tasks outlive their client.
		await(t, "api to exit", api.gone)
		d.reports(t, api.uid, "unverified")
		a.run(t, 0, "attest", nomadTarget, "--reason", reason)

		v := d.ends(t, exitComplete)
		requireNomadClear(t, v, "attested", api)
		mentions(t, string(a.history(t, v)), reason)
		a.record(t, "nomad-attested", v)
	}, quickToLose)
}

func TestNomadOutages(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "more events than the stream's buffer", func(t *testing.T) {
			api, db := n.startJob(t, "api", slow), n.startJob(t, "db", slow)
			link := newRelay(t, strings.TrimPrefix(n.api.Address(), "http://"))
			a := newAllclear(t, "NOMAD_ADDR=http://"+link.address)

			d := a.drain(t, nomadTarget)
			d.reports(t, api.uid, "stopping")
			link.cut()
			d.blockedBy(t, "StaleView")
			api.release(t)
			await(t, "api to be reported", func() bool { return n.record(t, api).ClientStatus == nomadapi.AllocClientStatusComplete })
			for i := range 150 { // The buffer holds 100.
				n.setEligible(t, nodeID2, i%2 == 1)
			}
			link.mend()
			d.reports(t, api.uid, "stopped")
			db.release(t)

			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", api, db)
			a.record(t, "nomad-missed-events", v)
		})

		t.Run("server restart", func(t *testing.T) {
			web := n.startJob(t, "web", slow)
			a := newAllclear(t)

			d := a.drain(t, nomadTarget)
			await(t, "web to get SIGTERM", web.asked)
			d.reports(t, web.uid, "stopping")
			restart := crash(t, "server")
			d.blockedBy(t, "StaleView")
			restart()
			d.until(t, "a fresh view", func(v verdict) bool { return v.blocker("StaleView").Reason == "" })
			web.release(t)

			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", web)
			a.record(t, "nomad-server-restart", v)
		})
	})
}
