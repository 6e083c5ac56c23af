package journal

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/store/memstore"
)

type countedLog struct {
	port.Log
	records int
}

func (c *countedLog) Records(ctx context.Context, id string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		for record, err := range c.Log.Records(ctx, id, after) {
			if c.records++; !yield(record, err) {
				return
			}
		}
	}
}

func TestTheCacheSavesReadsAndNeverOverrulesTheStore(t *testing.T) {
	cached := WithCache(t.Context())
	write := func(ctx context.Context, store port.Log, pods ...string) {
		t.Helper()
		j := New(store, "d")
		opened := events.Opened{ID: "d", Cluster: "default", UID: "n", Target: events.Target{Kind: events.KindNode, Name: "n"}}
		err := j.Sync(ctx)
		if err == nil && j.Count == 0 {
			_, err = j.Append(ctx, []events.Event{{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules}}, time.Unix(1, 0))
		}
		for i := 0; i < len(pods) && err == nil; i++ {
			w := events.Workload{UID: pods[i], Name: pods[i], Host: "n", Rev: 1, Phase: events.PhaseRunning}
			_, err = j.Append(ctx, []events.Event{port.Workload(w)}, time.Unix(1, 0))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	expect := func(store port.Log, want string) (records int) {
		t.Helper()
		counted, got := &countedLog{Log: store}, ""
		j := New(counted, "d")
		err := j.Sync(cached)
		for _, event := range j.Log {
			if event.Workload != nil {
				got += event.Workload.Name
			}
		}
		if err != nil || got != want {
			t.Fatalf("got pods %q, want %q: %v", got, want, err)
		}
		return counted.records
	}

	store := memstore.New()
	write(cached, store, "a", "b", "c")
	if records := expect(store, "abc"); records != 1 {
		t.Fatalf("%d records were read", records)
	}
	write(t.Context(), store, "d") // by another process
	expect(store, "abcd")

	for want, pods := range map[string][]string{"ab": {"a", "b"}, "abx": {"a", "b", "x"}} {
		restored := memstore.New()
		write(t.Context(), restored, pods...)
		expect(restored, want)
	}
}
