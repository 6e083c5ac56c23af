package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	fleetNodes = 5000
	waveNodes  = 500
	idleTime   = 5 * time.Second
	// aftermath outlasts the service's periodic work on what a wave has logged.
	aftermath = 12 * time.Second
)

func measureFleet(ctx context.Context, results *table) error {
	cluster, err := startStandIn(ctx, fleetNodes, podsPerWaveNode)
	if err != nil {
		return err
	}
	theirs, err := measureInformers(ctx, cluster, informerPeer)
	if err != nil {
		return err
	}
	floor, err := measureInformers(ctx, cluster, proverPeer)
	if err != nil {
		return err
	}
	bare, err := cluster.nextWave(waveNodes).watchBarely(ctx, time.Second)
	if err != nil {
		return err
	}
	cluster, err = startStandIn(ctx, fleetNodes, podsPerWaveNode)
	if err != nil { // as full as the informers found theirs
		return err
	}
	s, err := startService(ctx, "fleet", cluster.kubeconfig)
	if err != nil {
		return err
	}
	defer s.stop()
	var writes atomic.Int64
	_, err = s.conn.Subscribe("allclear.stored.>", func(*nats.Msg) { writes.Add(1) })
	time.Sleep(idleTime)
	idleWrites := writes.Load()
	ours, memoryErr := peakMemory(s.cmd)
	if err := cmp.Or(err, memoryErr); err != nil {
		return err
	}
	results.add(row{"`serve` on 5,000 nodes and 150,000 pods, peak memory", "1/4 of stock informers'", mebibytes(ours),
		fmt.Sprintf("informers %s (%s)", mebibytes(theirs.memory), times(theirs.memory, ours)), 4*ours <= theirs.memory, fakeServer})

	few, err := s.runWave(ctx, cluster.nextWave(5), 0, 0)
	if err != nil {
		return err
	}
	if writes.Load() == 0 {
		return fmt.Errorf("drains wrote nothing that the count of log writes saw")
	}
	results.add(row{fmt.Sprintf("Log writes in %s of idleness", idleTime), "none", fmt.Sprint(idleWrites), "", idleWrites == 0, fakeServer})
	slow, err := s.runWave(ctx, cluster.nextWave(waveNodes), 10*time.Second, aftermath)
	if err != nil {
		return err
	}
	p99 := percentile(slow.lags, 99)
	results.add(row{"Open pod watches with 500 drains", "as with 5", fmt.Sprint(slow.watches), fmt.Sprint("5 drains: ", few.watches), slow.watches == few.watches, fakeServer})
	results.add(row{"500 nodes of 30 pods end within 10 s: last pod to announcement", "p99 within 50 ms",
		fmt.Sprintf("median %s, p99 %s", span(median(slow.lags)), span(p99)), "the last pod's end is zero", p99 <= 50*time.Millisecond, fakeServer})
	results.add(row{"The same, the service's CPU", "at most 2× stock informers'", fmt.Sprintf("%s (%s)", span(slow.ending.cpu), times(slow.ending.cpu, theirs.ending)),
		fmt.Sprintf("informers %s, bare prover %s (%s)", span(theirs.ending), span(floor.ending), times(floor.ending, theirs.ending)), slow.ending.cpu <= 2*theirs.ending, fakeServer})
	results.note("Opening those 500 drains, the service's CPU", span(slow.opening.cpu), "informers "+span(theirs.opening), fakeServer)
	results.note("Requests for each of them", fmt.Sprintf("%.1f to open, %.1f to end", float64(slow.opening.requests)/waveNodes, float64(slow.ending.requests)/waveNodes), "", fakeServer)
	ours, err = peakMemory(s.cmd)
	if err != nil {
		return err
	}
	results.note("Peak memory by then", mebibytes(ours), "", fakeServer)
	fast, err := s.runWave(ctx, cluster.nextWave(waveNodes), time.Second, 0)
	if err == nil {
		results.add(row{"500 nodes end within 1 s: first pod to last announcement", "within 1 s of a bare watch", span(fast.took),
			fmt.Sprintf("bare watch %s, bare prover %s", span(bare), span(floor.burst)), fast.took <= bare+time.Second, fakeServer})
	}
	return err
}

// cost is what the service has used.
type cost struct {
	cpu      time.Duration
	requests int64
}

type waveResult struct {
	lags            []time.Duration
	took            time.Duration
	opening, ending cost
	watches         int64
}

// spending returns a function that says what the service has used since its last call.
func (s *service) spending(cluster *standIn) func() cost {
	before := cost{cpuTime(s.cmd), cluster.requests.Load()}
	return func() (spent cost) {
		now := cost{cpuTime(s.cmd), cluster.requests.Load()}
		spent = cost{now.cpu - before.cpu, now.requests - before.requests}
		before = now
		return spent
	}
}

func (s *service) runWave(ctx context.Context, w wave, window, linger time.Duration) (r waveResult, err error) {
	spent := s.spending(w.cluster)
	if err := w.open(ctx, s.listener); err != nil {
		return r, err
	}
	r.watches = w.cluster.openPodWatches.Load()
	time.Sleep(linger)
	r.opening = spent()
	began := w.end(window)
	var last time.Time
	r.lags, last, err = w.outcomes(ctx, s.listener)
	time.Sleep(linger)
	r.took = last.Sub(began)
	r.ending = spent()
	return r, err
}

type informerResult struct {
	memory          int64
	opening, ending time.Duration
	// burst is how long a prover takes over a wave that ends within a second.
	burst time.Duration
}

// measureInformers gives them a wave of their own, so that neither they nor the service slow the other down.
func measureInformers(ctx context.Context, cluster *standIn, peer string) (r informerResult, _ error) {
	cmd := exec.CommandContext(ctx, built("bench"), peer, cluster.kubeconfig)
	cmd.Stderr = os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, cmd.Start()); err != nil {
		return r, err
	}
	defer func() {
		_ = input.Close()
		_ = cmd.Wait()
	}() // its figures have been read by then
	// Each check also starts a phase on a clean heap. A collection of so large a cache would otherwise fall into one by chance, and triple it.
	holdsAllBut := func(emptiedNodes int) error {
		cached := 0
		want := len(cluster.nodes) + len(cluster.pods) - emptiedNodes*podsPerWaveNode
		_, _ = fmt.Fprintln(input) // if it has ended, so has its output
		if _, err := fmt.Fscan(output, &cached); err != nil || cached != want {
			return cmp.Or(err, fmt.Errorf("the informers hold %d objects, and not %d", cached, want))
		}
		return nil
	}
	err := holdsAllBut(cluster.drained)
	if err == nil {
		r.memory, err = peakMemory(cmd)
	}
	if err != nil {
		return r, err
	}
	time.Sleep(idleTime)
	w := cluster.nextWave(waveNodes)
	before := cpuTime(cmd)
	w.begin()
	time.Sleep(idleTime)
	r.opening = cpuTime(cmd) - before
	if err := holdsAllBut(w.first); err != nil {
		return r, err
	}
	before = cpuTime(cmd)
	w.end(10 * time.Second)
	time.Sleep(idleTime)
	r.ending = cpuTime(cmd) - before
	if peer == proverPeer {
		w = cluster.nextWave(waveNodes)
		w.begin()
		time.Sleep(idleTime)
		if err := holdsAllBut(w.first); err != nil {
			return r, err
		}
		r.burst, err = w.endBarely(ctx, time.Second)
	}
	return r, cmp.Or(err, holdsAllBut(cluster.drained))
}
