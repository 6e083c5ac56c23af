package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
)

const (
	fleetNodes       = 5000
	fleetPodsPerNode = 30
	waveNodes        = 500
	idleTime         = 5 * time.Second
)

func measureFleet(ctx context.Context, results *table) error {
	cluster, err := startStandIn(ctx, fleetNodes, fleetPodsPerNode)
	if err != nil {
		return err
	}
	theirs, err := informerMemory(ctx, cluster)
	if err != nil {
		return err
	}
	s, err := startService(ctx, "fleet", cluster.kubeconfig)
	if err != nil {
		return err
	}
	defer s.stop()
	l, err := listen()
	if err != nil {
		return err
	}
	defer l.conn.Close()

	var writes atomic.Int64
	_, err = l.conn.Subscribe("allclear.stored.>", func(*nats.Msg) { writes.Add(1) })
	time.Sleep(idleTime)
	idleWrites := writes.Load()
	ours, memoryErr := peakMemory(s.cmd)
	if err := cmp.Or(err, memoryErr); err != nil {
		return err
	}
	results.add(row{"`serve` on 5,000 nodes and 150,000 pods, peak memory", "1/4 of stock informers'", mebibytes(ours),
		fmt.Sprintf("informers %s (%s)", mebibytes(theirs), times(theirs, ours)), 4*ours <= theirs, fakeServer})
	for wave, window := range []time.Duration{10 * time.Second, time.Second} {
		lags, right, err := drainWave(ctx, cluster, l, wave*waveNodes, window)
		if err != nil {
			return err
		}
		p99 := percentile(lags, 99)
		results.add(row{fmt.Sprintf("500 nodes draining at once, all ending within %s", window), "all right; p99 lag under 250 ms",
			fmt.Sprintf("%d right; median %s, p99 %s", right, span(median(lags)), span(p99)), "", right == waveNodes && p99 < 250*time.Millisecond, fakeServer})
		if right != waveNodes {
			return fmt.Errorf("%d of %d drains had the wrong outcome", waveNodes-right, waveNodes)
		}
	}
	if writes.Load() == 0 {
		return fmt.Errorf("%d drains wrote nothing that the count of log writes saw", 2*waveNodes)
	}
	results.add(row{fmt.Sprintf("Log writes in %s of idleness before that", idleTime), "none", fmt.Sprint(idleWrites), "", idleWrites == 0, fakeServer})
	return nil
}

func informerMemory(ctx context.Context, cluster *standIn) (int64, error) {
	cmd := exec.CommandContext(ctx, built("bench"), informerPeer, cluster.kubeconfig)
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, cmd.Start()); err != nil {
		return 0, err
	}
	defer func() { _, _ = input.Close(), cmd.Wait() }() // its figure has been read by then
	var cached int
	if _, err := fmt.Fscan(output, &cached); err != nil {
		return 0, err
	}
	if want := len(cluster.nodes) + len(cluster.pods); cached != want {
		return 0, fmt.Errorf("the informers cached %d objects of %d", cached, want)
	}
	return peakMemory(cmd)
}

// drainWave starts drains as another tool would. Once all are open it empties the nodes, evenly
// over the window, and returns each outcome's lag behind its last pod and how many were right.
func drainWave(ctx context.Context, cluster *standIn, l *listener, first int, window time.Duration) (lags []time.Duration, right int, err error) {
	advance := func(n int, stage podStage) {
		for p := range fleetPodsPerNode {
			cluster.advance(n*fleetPodsPerNode+p, stage)
		}
	}
	for i := range waveNodes {
		cluster.cordon(first + i)
		advance(first+i, podEvicted)
	}
	for i := range waveNodes {
		if _, err := l.await(ctx, events.Waiting, nodeName(first+i)); err != nil {
			return nil, 0, err
		}
	}
	began := time.Now().Add(time.Second)
	for i := range waveNodes {
		time.Sleep(time.Until(began.Add(window * time.Duration(i) / waveNodes)))
		advance(first+i, podGone)
	}
	for i := range waveNodes {
		outcome, err := l.await(ctx, events.Complete, nodeName(first+i))
		if err != nil {
			return nil, 0, err
		}
		lag := outcome.at.Sub(cluster.node(first + i).lastGone)
		if lags = append(lags, lag); lag > 0 && outcome.proves(fleetPodsPerNode) {
			right++
		}
	}
	return lags, right, nil
}
