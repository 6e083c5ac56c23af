package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"runtime"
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
// The peer hands the same rules what encoding/json decodes, and checks no event.
func measureReplay(exported []byte, results *table) error {
	var streamed, kept, peer, decoded []time.Duration
	var err error
	measure := func(work func() error) time.Duration {
		runtime.GC()
		began := time.Now()
		err = cmp.Or(work(), err)
		return time.Since(began)
	}
	for range 9 {
		streamed = append(streamed, measure(func() error { return replay(events.ScanLog(bytes.NewReader(exported))) }))
		kept = append(kept, measure(func() error { return replayKept(exported) }))
		peer = append(peer, measure(func() error { return replay(decodeBarely(exported)) }))
		decoded = append(decoded, measure(func() error { return exhaust(decodeBarely(exported)) }))
	}
	if err != nil {
		return err
	}
	count := bytes.Count(exported, []byte("\n"))
	rate := func(took []time.Duration) int { return int(float64(count)/median(took).Seconds()/1000) * 1000 }
	results.add(row{fmt.Sprintf("Offline replay of that drain's %d events", count), "no slower than `encoding/json`", fmt.Sprint(rate(streamed), " a second"),
		fmt.Sprintf("`encoding/json` with the same rules: %d; alone: %d", rate(peer), rate(decoded)), rate(streamed) >= rate(peer), noServer})
	results.note("The same, with the whole log kept in memory", fmt.Sprint(rate(kept), " a second"), "", noServer)
	return nil
}

func replay(log iter.Seq2[events.Event, error]) error {
	_, err := fsm.ReplaySeq(log)
	return err
}

func replayKept(exported []byte) error {
	log, err := events.ReadLog(bytes.NewReader(exported))
	if err == nil {
		_, err = fsm.Replay(log)
	}
	return err
}

func decodeBarely(exported []byte) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		decoder := json.NewDecoder(bytes.NewReader(exported))
		for decoder.More() {
			var event events.Event
			err := decoder.Decode(&event)
			if !yield(event, err) {
				return
			}
		}
	}
}

func exhaust(log iter.Seq2[events.Event, error]) error {
	for _, err := range log {
		if err != nil {
			return err
		}
	}
	return nil
}
