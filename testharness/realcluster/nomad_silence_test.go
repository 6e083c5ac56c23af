//go:build realcluster

package realcluster

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

func TestNomadDownNodeWithNoAllocations(t *testing.T) {
	onNomad(t, func(n nomad) {
		api := n.startJob(t, "api", slow)
		n.collectWhileDown(t, api)
		freeze(t, node1)
		await(t, "the node to be down", func() bool { return n.node(t, nodeID1).Status == nomadapi.NodeStatusDown })

		a := newAllclear(t)
		d := a.drain(t, nomadTarget)
		equal(t, "the number of workloads", len(d.explains(t, "NodeUnreachable", "attest").Workloads), 0)
		equal(t, "whether the task runs", api.running(), true)
		api.switchOff(t)
		a.run(t, 0, "attest", nomadTarget, "--reason", "powered off")
		requireNomadClear(t, d.ends(t, exitComplete), "attested")
	}, quickToLose)
}

// killExecutor kills the process through which Nomad's driver holds a task.
func killExecutor(t *testing.T, task life) {
	t.Helper()
	files, err := filepath.Glob("/proc/[0-9]*/environ")
	must(t, err)
	for _, file := range files {
		environment, _ := os.ReadFile(file) // A process may exit meanwhile.
		status, _ := os.ReadFile(filepath.Join(filepath.Dir(file), "status"))
		parent := regexp.MustCompile(`PPid:\s+(\d+)`).FindSubmatch(status)
		if parent == nil || !bytes.Contains(environment, []byte("LIFE="+task)) {
			continue
		}
		if command, _ := os.ReadFile("/proc/" + string(parent[1]) + "/cmdline"); bytes.Contains(command, []byte("\x00executor\x00")) {
			id, err := strconv.Atoi(string(parent[1]))
			must(t, err)
			must(t, syscall.Kill(id, syscall.SIGKILL))
			killedExecutors++
			return
		}
	}
	t.Fatal("found no executor")
}

func TestNomadDriverLosesATask(t *testing.T) {
	onNomad(t, func(n nomad) {
		api, a := n.startJob(t, "api", slow), newAllclear(t)
		d := a.drain(t, nomadTarget)
		await(t, "api to get SIGTERM", api.asked)
		killExecutor(t, api.life)
		equal(t, "its status", d.explains(t, "Unverified", "attest").workload(api.uid).Status, "unverified")
		equal(t, "whether the task runs", api.running(), true)

		// A drain that never saw it run is held too.
		stranger := newAllclear(t)
		n.setEligible(t, nodeID1, false)
		stranger.run(t, exitOpen, "check", nomadTarget)
		stranger.wait(t, nomadTarget, "--accept", "presumed").reports(t, api.uid, "unverified")

		api.switchOff(t)
		mentions(t, a.run(t, 0, "attest", nomadTarget, "--reason", "its process is gone", "--workload", "default/api.app[0]").stderr.String(), "no process of default/api")
		v := d.ends(t, exitComplete)
		requireNomadClear(t, v, "attested", api)
		requireNomadClear(t, a.wait(t, nomadTarget).ends(t, exitComplete), "attested", api)
		a.record(t, "nomad-lost-task", v)
	})
}

func TestNomadTwoWatchersOfOneJob(t *testing.T) {
	onNomad(t, func(n nomad) {
		api, a := n.startJob(t, "api", slow), newAllclear(t)
		waiter := a.wait(t, "nomad-job/api")
		waiter.blockedBy(t, "TargetOpen")
		d := a.drain(t, "nomad-job/api")
		d.reports(t, api.uid, "stopping")
		stopping := time.Now()
		d.until(t, "both to have read a few times", func(verdict) bool { return time.Since(stopping) > 4*time.Second })
		api.release(t)
		v := d.ends(t, exitComplete)
		waiter.exits(t, exitComplete)
		if changes := bytes.Count(a.history(t, v), []byte(`"type":"target"`)); changes > 6 {
			t.Errorf("the target changed %d times", changes)
		}
		a.run(t, 0, "restore", "nomad-job/api")
		n.awaitAllocs(t, "api", node1, 1)
	})
}

func TestNomadForgetsWhatStillRuns(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "collecting an allocation opens no gate", func(t *testing.T) {
			web := n.startJob(t, "web")
			d := newAllclear(t).drain(t, nomadTarget, "--wait-replacements")
			d.blockedBy(t, "ReplacementNotReady")
			n.collect(t, web)
			collected := time.Now()
			d.until(t, "it to have read a few times", func(verdict) bool { return time.Since(collected) > 3*time.Second })
			n.register(t, "web", movable)
			d.ends(t, exitComplete)
		})

		t.Run("a job's drain leaves a lost task to its node's", func(t *testing.T) {
			api, a := n.startJob(t, "api", slow), newAllclear(t)
			job := a.drain(t, "nomad-job/api")
			await(t, "api to get SIGTERM", api.asked)
			restart := crash(t, node1)
			killExecutor(t, api.life)
			restart()
			job.explains(t, "Unverified", "--workload")
			a.run(t, 0, "cancel", "nomad-job/api")
			n.collect(t, api)

			a.drain(t, nomadTarget).reports(t, api.uid, "unverified")
			equal(t, "whether the task runs", api.running(), true)
		})
	})
}
