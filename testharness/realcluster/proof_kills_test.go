//go:build realcluster

package realcluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	drainsAtOnce = 4
	podsPerDrain = 6
)

// TestProofKills kills commands that share a data folder, whichever of them runs its server.
// ALLCLEAR_KILLS sets how many. ALLCLEAR_SEED repeats a run's choices, though not the system's timing.
func TestProofKills(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		want, seed := numberFromEnv(t, "ALLCLEAR_KILLS", 30), numberFromEnv(t, "ALLCLEAR_SEED", rand.IntN(1e9))
		t.Logf("ALLCLEAR_SEED=%d", seed)
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		l := newLedger(t.TempDir())
		kills, began := 0, time.Now()
		for kills < want {
			kills += l.drainUnderKills(t, k, random, want-kills)
		}
		t.Logf("%d kills in %s", kills, time.Since(began).Round(time.Second))
		l.audit(t)
	}, "NODES=0")
}

// drainUnderKills drains a few new nodes at once, and returns how many commands it killed meanwhile.
func (l *ledger) drainUnderKills(t *testing.T, k cluster, random *rand.Rand, limit int) (kills int) {
	t.Helper()
	_, nodes := k.playPool(t, drainsAtOnce)
	var left []pod
	for _, node := range nodes {
		left = append(left, k.playReadyPods(t, node, podsPerDrain)...)
	}
	random.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
	var drains []drain
	for _, node := range nodes {
		drains = append(drains, l.user.drain(t, "node/"+node, "--force"))
	}

	// The reader is a process too, so the folder's server changes hands through it as well.
	reading, stopReading := context.WithCancel(t.Context())
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stopReading()
	reader.Go(func() {
		for i := 0; reading.Err() == nil; i++ {
			l.export(t.Context(), nodes[i%len(nodes)])
		}
	})

	deadline := time.Now().Add(patience)
	for len(left) > 0 {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for the eviction of %s", left[0].name)
		}
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		victim := random.IntN(len(drains))
		if i := slices.IndexFunc(left, func(p pod) bool { return k.record(t, p).DeletionTimestamp != nil }); i >= 0 {
			l.playExit(t, k, left[i])
			if random.IntN(2) == 0 { // Aim at the process that is about to write, and perhaps to announce.
				victim = slices.Index(nodes, left[i].node)
			}
			left = slices.Delete(left, i, i+1)
		}
		time.Sleep(time.Duration(random.ExpFloat64() * float64(10*time.Millisecond)))
		if kills < limit && random.IntN(3) > 0 && drains[victim].kill() {
			kills++
			drains[victim] = l.user.drain(t, drains[victim].target, "--force")
		}
	}
	for _, d := range drains {
		l.printed = append(l.printed, parseVerdict(t, d.exits(t, exitComplete).stdout.Bytes()))
	}
	return kills
}

// kill reports whether SIGKILL is what ended the process.
func (p *process) kill() bool {
	_ = p.cmd.Process.Kill() // It may have exited.
	<-p.done
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

func (k cluster) playReadyPods(t *testing.T, node string, count int) (pods []pod) {
	t.Helper()
	for i := range count {
		pods = append(pods, k.playReadyPod(t, fmt.Sprint(node, "-", i), node))
	}
	return pods
}

func numberFromEnv(t *testing.T, name string, fallback int) int {
	t.Helper()
	if os.Getenv(name) == "" {
		return fallback
	}
	number, err := strconv.Atoi(os.Getenv(name))
	must(t, err)
	return number
}

// drainOfLog returns the ID in an exported log's first line.
func drainOfLog(t *testing.T, log []byte) string {
	t.Helper()
	var first struct {
		Opened struct {
			ID string `json:"id"`
		} `json:"opened"`
	}
	must(t, json.NewDecoder(bytes.NewReader(log)).Decode(&first))
	return first.Opened.ID
}
