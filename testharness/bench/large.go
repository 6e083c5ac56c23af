package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

type largeDrain struct {
	took                   time.Duration
	memory, largest, limit int64
	log                    []byte
}

func measureLargeDrain(ctx context.Context, results *table) error {
	small, err := drainOneNode(ctx, 1000)
	if err != nil {
		return err
	}
	large, err := drainOneNode(ctx, 10000)
	if err != nil {
		return err
	}
	results.add(row{"One drain of 10,000 pods, time", "at most 12× that of 1,000", fmt.Sprintf("%s (%s)", span(large.took), times(large.took, small.took)),
		"1,000 pods: " + span(small.took), large.took <= 12*small.took, fakeServer})
	results.add(row{"The same, peak memory", "at most 12× that of 1,000", fmt.Sprintf("%s (%s)", mebibytes(large.memory), times(large.memory, small.memory)),
		"1,000 pods: " + mebibytes(small.memory), large.memory <= 12*small.memory, fakeServer})
	results.add(row{"The same, largest message", fmt.Sprintf("within NATS's %d KiB", large.limit>>10), fmt.Sprintf("%d KiB", large.largest>>10),
		fmt.Sprintf("1,000 pods: %d KiB", small.largest>>10), large.largest <= large.limit, fakeServer})
	return measureReplay(large.log, results)
}

func drainOneNode(ctx context.Context, pods int) (d largeDrain, err error) {
	cluster, err := startStandIn(ctx, 1, pods)
	if err != nil {
		return d, err
	}
	s, err := startService(ctx, fmt.Sprint("large-", pods), cluster.kubeconfig, "--allow-drain")
	if err != nil {
		return d, err
	}
	defer s.stop()
	l := s.listener
	var largest atomic.Int64
	_, err = l.conn.Subscribe(">", func(msg *nats.Msg) { largest.Store(max(largest.Load(), int64(msg.Size()))) })
	if err := cmp.Or(err, l.conn.Flush()); err != nil {
		return d, err
	}

	if _, d.took, err = timed(ctx, built("allclear"), "drain", nodeName(0), "--server", natsURL); err != nil {
		return d, err
	}
	if outcome, err := l.await(ctx, events.Complete, nodeName(0)); err != nil || !outcome.proves(pods) {
		return d, cmp.Or(err, fmt.Errorf("a wrong verdict: %.1000s", outcome.body))
	}
	if d.memory, err = peakMemory(s.cmd); err != nil {
		return d, err
	}
	d.log, _, err = timed(ctx, built("allclear"), "history", "node/"+nodeName(0), "-o", "jsonl", "--server", natsURL)
	d.largest, d.limit = largest.Load(), l.conn.MaxPayload()
	return d, cmp.Or(err, l.conn.LastError())
}

// measureReplay times what allclear replay does with an exported log: parse it, and decide again.
func measureReplay(exported []byte, results *table) error {
	took, count := make([]time.Duration, 5), 0
	for i := range took {
		began := time.Now()
		log, err := events.ReadLog(bytes.NewReader(exported))
		if err != nil {
			return err
		}
		if _, err := fsm.Replay(log); err != nil {
			return err
		}
		took[i], count = time.Since(began), len(log)
	}
	rate := float64(count) / median(took).Seconds()
	results.add(row{fmt.Sprintf("Offline replay of that drain's %d events", count), "400,000 a second", fmt.Sprintf("%.0f a second", rate), "", rate >= 400_000, noServer})
	return nil
}
