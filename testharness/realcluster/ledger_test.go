//go:build realcluster

package realcluster

import (
	"os"
	"strings"
	"testing"
)

func TestWhatIsOwedIsShownAndPaid(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		web := k.onNode1(t, "web", nil)
		k.kubectl(t, "create", "quota", "one", "--hard=pods=1")
		await(t, "the quota to be counted", func() bool { return strings.Contains(k.kubectl(t, "get", "quota"), "1/1") })
		// leave has a drain pass its deadline with nothing to run it, so that status ends it.
		leave := func(a allclear) {
			d := a.drain(t, target1, "--gentle", "--timeout", "4s")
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
		service := newAllclear(t)
		service.serve(t, "--allow-drain")
		k.awaitOwned(t, web)
		history := service.history(t, service.verdict(t, exitCancelled, "status", target1))
		mentions(t, string(history), `"stage":"intended","of":"detach"`)
	}, "NODES=2")
}

func (a allclear) statusSays(t *testing.T, text string) bool {
	status := a.start(t, "status", target1)
	await(t, "status to end", status.exited)
	return strings.Contains(status.stdout.String(), text)
}
