//go:build realcluster

package realcluster

import (
	"os"
	"strings"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

func TestWhatIsOwedIsShownAndPaid(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		web := k.onNode1(t, "web", nil)
		k.kubectl(t, "cordon", node2) // so that the replacement has no place
		// leave has a drain pass its deadline with nothing to run it, so that status ends it.
		leave := func(a allclear) {
			d := a.drain(t, target1, "--gentle", "--timeout", outOfTime)
			await(t, "the pod to be detached", func() bool { return k.detached(t) == 1 })
			d.signal(t, os.Interrupt)
			await(t, "the command to end", d.exited)
			await(t, "status to end the drain", func() bool { return a.statusSays(t, "timed_out") })
			mentions(t, a.run(t, exitTimedOut, "status", target1).stdout.String(), "owed: shop/"+web.name+" is detached", "left node/"+node1+" closed")
			equal(t, "the detached pods", k.detached(t), 1)
		}

		a := newAllclear(t)
		leave(a)
		k.kubectl(t, "create", "deployment", "other", "--image=none", "--replicas=0")
		mentions(t, a.run(t, 0, "drain", "deployment/other", "-n", namespace).stderr.String(), web.name+" put back")
		k.awaitOwned(t, web)
		equal(t, "whether the pod is still owed", a.statusSays(t, "is detached"), false)
		a.run(t, 0, "restore", target1)
		equal(t, "whether anything is owed", a.statusSays(t, "owed"), false)

		leave(a)
		a.run(t, exitTimedOut, "wait", target1, "--timeout", "1s")
		equal(t, "whether a later drain shows the pod", a.statusSays(t, "is detached"), true)
		a.run(t, 0, "restore", target1)

		leave(a)
		mentions(t, a.run(t, 0, "cancel", target1).stderr.String(), web.name+" put back")
		k.awaitOwned(t, web)
		a.run(t, 0, "restore", target1)

		leave(a)
		service := newAllclear(t)
		service.serve(t, "--allow-drain")
		k.awaitOwned(t, web)
		history := service.history(t, service.verdict(t, exitCancelled, "status", target1))
		mentions(t, string(history), `"stage":"intended","of":"detach"`)
	}, "NODES=2")
}

func TestANomadDrainThatWasUnderWayGetsItsDeadlineBack(t *testing.T) {
	onNomad(t, func(n nomad) {
		report := n.startJob(t, "report", ofType(nomadapi.JobTypeBatch))
		n.startDrain(t, 2*time.Hour)
		out := newAllclear(t).run(t, exitTimedOut, "drain", nomadTarget, "--deadline", "1m", "--timeout", outOfTime).stdout.String()
		equal(t, "whether anything is owed", strings.Contains(out, "owed"), false)
		equal(t, "whether the deadline is its own", time.Until(n.node(t, nodeID1).DrainStrategy.ForceDeadline) > time.Hour, true)
		equal(t, "report runs on", report.running(), true)
	})
}

func (a allclear) statusSays(t *testing.T, text string) bool {
	status := a.start(t, "status", target1)
	await(t, "status to end", status.exited)
	return strings.Contains(status.stdout.String(), text)
}
