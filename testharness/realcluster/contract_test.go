//go:build realcluster

package realcluster

import (
	"os"
	"testing"
)

func TestContractOnKubernetes(t *testing.T) {
	onKubernetes(t, func(k cluster) { checkContract(t, kubernetesFixture{k}) })
}

func TestContractOnNomad(t *testing.T) {
	onNomad(t, func(n nomad) { checkContract(t, nomadFixture{n}) })
}

// checkContract tests what holds whatever the orchestrator.
func checkContract(t *testing.T, f fixture) {
	for _, clause := range []struct {
		name  string
		check func(*testing.T, fixture, allclear)
	}{
		{"an empty target completes", emptyTargetCompletes},
		{"asked is not stopped", askedIsNotStopped},
		{"wait changes nothing", waitChangesNothing},
		{"reopening cancels", reopeningCancels},
		{"a killed command resumes", killedCommandResumes},
		{"restore undoes its own closing", restoreUndoesItsOwnClosing},
		{"restore leaves another's closing", restoreLeavesAnothersClosing},
		{"an unknown target is refused", unknownTargetIsRefused},
	} {
		f.run(t, clause.name, func(t *testing.T) { clause.check(t, f, newAllclear(t)) })
	}
}

func requireConfirmed(t *testing.T, v verdict, uid string, process life) {
	t.Helper()
	equal(t, "the evidence", v.Evidence, "confirmed")
	equal(t, "the status", v.workload(uid).Status, "stopped")
	process.endedBefore(t, v.EndedAt)
}

func emptyTargetCompletes(t *testing.T, f fixture, a allclear) {
	v := f.drain(t, a).ends(t, exitComplete)
	equal(t, "the evidence", v.Evidence, "confirmed")
	equal(t, "the number of workloads", len(v.Workloads), 0)
	equal(t, "closed", f.closed(t), true)
}

func askedIsNotStopped(t *testing.T, f fixture, a allclear) {
	uid, process := f.startHeld(t)
	d := f.drain(t, a)
	await(t, "SIGTERM", process.asked)
	v := d.reports(t, uid, "stopping")
	equal(t, "the state", v.State, "waiting")
	equal(t, "the blocker", v.blocker("Stopping").Reason, "Stopping")
	process.release(t)
	requireConfirmed(t, d.ends(t, exitComplete), uid, process)
}

func waitChangesNothing(t *testing.T, f fixture, a allclear) {
	uid, process := f.startHeld(t)
	d := a.wait(t, f.target(node1))
	d.reports(t, uid, "running")
	d.blockedBy(t, "TargetOpen")
	a.run(t, 0, "cancel", f.target(node1))
	d.ends(t, exitCancelled)
	equal(t, "closed", f.closed(t), false)
	equal(t, "the workload runs on", process.running() && !process.asked(), true)
}

func reopeningCancels(t *testing.T, f fixture, a allclear) {
	uid, _ := f.startHeld(t)
	d := f.drain(t, a)
	d.reports(t, uid, "stopping")
	f.reopen(t)
	equal(t, "the state", d.ends(t, exitCancelled).State, "cancelled")
	equal(t, "closed", f.closed(t), false)
}

func killedCommandResumes(t *testing.T, f fixture, a allclear) {
	uid, process := f.startHeld(t)
	first := f.drain(t, a)
	id := first.reports(t, uid, "stopping").ID
	first.signal(t, os.Kill)
	await(t, "the command to die", first.exited)

	second := f.drain(t, a)
	process.release(t)
	v := second.ends(t, exitComplete)
	equal(t, "the resumed drain", v.ID, id)
	requireConfirmed(t, v, uid, process)
}

func restoreUndoesItsOwnClosing(t *testing.T, f fixture, a allclear) {
	f.drain(t, a).ends(t, exitComplete)
	a.run(t, 0, "restore", f.target(node1))
	equal(t, "closed", f.closed(t), false)
}

func restoreLeavesAnothersClosing(t *testing.T, f fixture, a allclear) {
	f.close(t)
	f.drain(t, a).ends(t, exitComplete)
	await(t, "restore to end", a.start(t, "restore", f.target(node1)).exited)
	equal(t, "closed", f.closed(t), true)
}

func unknownTargetIsRefused(t *testing.T, f fixture, a allclear) {
	const unknown = "node-9.example.test"
	for _, command := range []string{"drain", "wait"} {
		a.refuses(t, command, f.target(unknown), unknown)
	}
}
