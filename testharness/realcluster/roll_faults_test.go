//go:build realcluster

package realcluster

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestRollUnderFaults(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runRollCases(t, map[string]rollCase{
			"SIGTERM as an unnamed roll completes":      unnamedRollIsStoppedAtItsEnd,
			"SIGTERM as a named roll completes":         namedRollIsStoppedAtItsEnd,
			"a log that is cut short":                   damagedRollLog(func(block []byte) []byte { return block[:len(block)/2] }),
			"a flipped bit in the middle of a log":      damagedRollLog(flipInTheMiddle),
			"a flipped bit in a log's last record":      damagedRollLog(flipInTheLastFact),
			"a backup carries a roll to another folder": rollIsRestored,
			"a log that is emptied":                     damagedRollLog(func([]byte) []byte { return nil }),
			"the API server is away in every step":      outageInEveryStep,
		})
		t.Run("the API server crashes", func(t *testing.T) { apiServerCrashesInARoll(t, k) }) // alone, since all share it
	}, "NODES=0")
}

// terminateAtTheEnd sends a roll's command SIGTERM as soon as the roll is announced as complete.
func (k cluster) terminateAtTheEnd(t *testing.T, args []string) (a allclear, code int) {
	t.Helper()
	// Slow writes stretch what the command does last, as many nodes would.
	slow := k.through(t, func(proxy *httputil.ReverseProxy) {
		onRequest(proxy, func(r *http.Request) {
			if r.Method != http.MethodGet {
				time.Sleep(100 * time.Millisecond)
			}
		})
	})
	service := newAllclear(t, slow).serveApart(t)
	completions := service.subscribe(t, "roll.complete.>")
	p := service.client.start(t, args...)
	_, err := completions.NextMsg(patience)
	must(t, err)
	if err := p.cmd.Process.Signal(syscall.SIGTERM); !errors.Is(err, os.ErrProcessDone) {
		must(t, err)
	}
	await(t, "the end of the command", p.exited)
	return service.client, p.cmd.ProcessState.ExitCode()
}

func unnamedRollIsStoppedAtItsEnd(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	args := []string{"drain", "-l", pool, "--gentle", "--restore", "--post-drain", hooks.writesName()}
	a, code := k.terminateAtTheEnd(t, args)
	if code != exitComplete { // Only then would its caller try again.
		equal(t, "the exit code", code, exitDetached)
		a.run(t, exitComplete, args...)
	}
	hooks.requireLines(t, nodes...)
	equal(t, "a taint that is left", k.avoided(t, nodes[0]) || k.avoided(t, nodes[1]), false)
}

func namedRollIsStoppedAtItsEnd(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	args := []string{"drain", "-l", pool, "--name", "patch", "--gentle", "--restore", "--post-drain", hooks.writesName()}
	a, _ := k.terminateAtTheEnd(t, args)
	a.run(t, exitComplete, args...)
	hooks.requireLines(t, nodes...)
	equal(t, "a taint that is left", k.avoided(t, nodes[0]) || k.avoided(t, nodes[1]), false)
}

func flipInTheMiddle(block []byte) []byte {
	flipInTheLastFact(block[:len(block)/2])
	return block
}

func flipInTheLastFact(block []byte) []byte {
	block[bytes.LastIndex(block, []byte(`"type"`))] ^= 1
	return block
}

func damagedRollLog(damage func(block []byte) []byte) rollCase {
	return func(t *testing.T, k cluster) {
		pool, nodes := k.playPool(t, 3)
		a, hooks := newAllclear(t), newHookLog(t)
		args := []string{"drain", "-l", pool, "--restore", "--post-drain", hooks.writesNameAndWaits()}
		hooks.release(t, nodes[0], nodes[1])
		p := a.start(t, args...)
		p.writes(t, hooks, 3)
		p.interrupt(t)
		hooks.release(t, nodes[2])
		id := a.newestRoll(t).ID
		a.run(t, 0, "verify")

		file := filepath.Join(a.flags[1], "jetstream/ALLCLEAR/streams/ALLCLEAR_ROLLS/msgs/1.blk")
		block, err := os.ReadFile(file)
		must(t, err)
		must(t, os.WriteFile(file, damage(block), 0o600))

		mentions(t, a.run(t, exitError, "verify").stdout.String(), id)
		a.run(t, exitError, args...)
		hooks.requireLines(t, nodes...)
	}
}

func rollIsRestored(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	lost, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--name", "patch", "--restore"}
	id := lost.failOnSecondNode(t, hooks, nodes, args).ID
	backup := filepath.Join(t.TempDir(), "backup")
	lost.run(t, 0, "backup", backup)

	a := newAllclear(t)
	a.run(t, 0, "rebuild", "--from", backup)
	a.run(t, exitComplete, with(args, "--post-drain", hooks.writesName())...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	equal(t, "the state under the same ID", a.rollStatus(t, id).State, "complete")
	k.requireCordoned(t, pool)
}

// outage is a way to the API server that can be shut, and counts the requests that it then turns away.
type outage struct {
	next    http.RoundTripper
	down    atomic.Bool
	refused atomic.Int32
}

func (o *outage) install(proxy *httputil.ReverseProxy) {
	o.next = proxy.Transport
	proxy.Transport = o
}

func (o *outage) RoundTrip(r *http.Request) (*http.Response, error) {
	if o.down.Load() {
		o.refused.Add(1)
		return nil, syscall.ECONNREFUSED
	}
	return o.next.RoundTrip(r)
}

// strikes keeps the API server away from before the trigger until the command has been refused a few times.
func (o *outage) strikes(t *testing.T, p *process, step string, trigger func()) {
	t.Helper()
	o.refused.Store(0)
	o.down.Store(true)
	trigger()
	p.reaches(t, "refusals in "+step, func() bool { return o.refused.Load() >= 3 })
	o.down.Store(false)
}

func outageInEveryStep(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	pre, post, verify := newHookLog(t), newHookLog(t), newHookLog(t)
	web := k.playReadyPod(t, nodes[0]+"-web", nodes[0])
	var api outage
	p := newAllclear(t, k.through(t, api.install)).start(t, "drain", "-l", pool, "--force", "--max-down", "1", "--expect-reboot", "--restore",
		"--pre-drain", pre.writesNameAndWaits(), "--post-drain", post.writesNameAndWaits(), "--verify", verify.writesNameAndWaits())

	p.writes(t, pre, 1)
	api.strikes(t, p, "the cordon", func() { pre.release(t, nodes...) })
	p.evicts(t, k, web)
	api.strikes(t, p, "the last read of the drain", func() { k.playExit(t, web) })
	p.writes(t, post, 1)
	api.strikes(t, p, "the reboot", func() { post.release(t, nodes...) })
	k.playBoot(t, nodes[0], "second", corev1.ConditionTrue)
	p.writes(t, verify, 1)
	api.strikes(t, p, "the reopening", func() { verify.release(t, nodes...) })
	p.writes(t, post, 2)
	k.playBoot(t, nodes[1], "second", corev1.ConditionTrue)

	p.exits(t, exitComplete)
	for _, hooks := range []hookLog{pre, post, verify} {
		hooks.requireLines(t, nodes...)
	}
	k.requireCordoned(t, pool)
}

func apiServerCrashesInARoll(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	p := newAllclear(t).start(t, "drain", "-l", pool, "--gentle", "--max-down", "1", "--restore", "--post-drain", hooks.writesNameAndWaits())
	p.writes(t, hooks, 1)
	restart := crash(t, "kube-apiserver")
	hooks.release(t, nodes...)
	await(t, "the API server to be gone", func() bool { return k.api.Discovery().RESTClient().Get().Do(t.Context()).Error() != nil })
	restart()

	p.exits(t, exitComplete)
	hooks.requireLines(t, nodes...)
	k.requireCordoned(t, pool)
	equal(t, "a taint that is left", k.avoided(t, nodes[1]), false)
}
