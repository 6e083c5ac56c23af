package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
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

	_, d.took, err = timed(ctx, built("allclear"), "drain", nodeName(0), "--server", natsURL)
	if err != nil {
		return d, err
	}
	if outcome, err := l.await(ctx, events.Complete, nodeName(0)); err != nil || !outcome.proves(pods) {
		return d, cmp.Or(err, fmt.Errorf("a wrong verdict: %.1000s", outcome.body))
	}
	d.memory, err = peakMemory(s.cmd)
	if err != nil {
		return d, err
	}
	d.log, _, err = timed(ctx, built("allclear"), "history", "node/"+nodeName(0), "-o", "jsonl", "--server", natsURL)
	d.largest = largest.Load()
	d.limit = l.conn.MaxPayload()
	return d, cmp.Or(err, l.conn.LastError())
}

// measureReplay times parsing an exported log and deciding again: as allclear replay does, and with the whole log kept, as a test does.
// The peer only decodes the lines.
func measureReplay(exported []byte, results *table) error {
	streamed := make([]time.Duration, 9)
	kept := make([]time.Duration, 9)
	decoded := make([]time.Duration, 9)
	for i := range streamed {
		began := time.Now()
		_, streamErr := fsm.ReplaySeq(events.ScanLog(bytes.NewReader(exported)))
		streamed[i] = time.Since(began)
		began = time.Now()
		log, readErr := events.ReadLog(bytes.NewReader(exported))
		_, err := fsm.Replay(log)
		kept[i] = time.Since(began)
		if cmp.Or(streamErr, readErr, err) != nil {
			return cmp.Or(streamErr, readErr, err)
		}
		began = time.Now()
		for line := range bytes.Lines(exported) {
			if err := json.Unmarshal(line, new(events.Event)); err != nil {
				return err
			}
		}
		decoded[i] = time.Since(began)
	}
	count := bytes.Count(exported, []byte("\n"))
	rate := func(took []time.Duration) int { return int(float64(count)/median(took).Seconds()/1000) * 1000 }
	results.add(row{fmt.Sprintf("Offline replay of that drain's %d events", count), "400,000 a second", fmt.Sprint(rate(streamed), " a second"),
		fmt.Sprint("`encoding/json` alone: ", rate(decoded)), rate(streamed) >= 400_000, noServer})
	results.note("The same, with the whole log kept in memory", fmt.Sprint(rate(kept), " a second"), "", noServer)
	return nil
}
