package journal

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Recheck is how often a log is read without being told to, in case a notice was lost.
const Recheck = 2 * time.Second

// Tail tells a journal's owner when others have written to the log.
type Tail struct {
	newest atomic.Uint64
	Stop   func()
}

// Tail raises the signal for each record that is stored.
func (j *Journal) Tail(signal pace.Signal) (*Tail, error) {
	tail := &Tail{}
	var err error
	tail.Stop, err = j.store.Notify(j.id, func(_ string, sequence uint64) {
		tail.newest.Store(max(tail.newest.Load(), sequence))
		signal.Raise()
	})
	return tail, err
}

// Behind reports whether the journal lacks a record that is known to be stored.
func (t *Tail) Behind(j *Journal) bool { return t.newest.Load() > j.Last }

// Follow reads a drain until it ends or the context does, and returns the latest verdict either way.
// It calls back after each change, and with the fault while the store cannot be read or the log is damaged.
func Follow(ctx context.Context, store Store, id string, changed func(*Journal, error)) (events.Verdict, error) {
	j := New(store, id)
	signal := pace.NewSignal()
	tail, err := j.Tail(signal)
	if err != nil {
		return events.Verdict{}, err
	}
	defer tail.Stop()
	started := time.Now()
	var wasFaulty bool
	for {
		seen := len(j.Log)
		err := j.syncOrGiveUp(ctx, started)
		if port.IsPermanent(err) {
			return j.Drain.Verdict(), err
		}
		if err == nil && j.ended() && j.Damaged() != nil {
			return events.Verdict{}, port.Permanent(j.Damaged())
		}
		fault := cmp.Or(err, j.Damaged())
		hasNews := fault != nil || wasFaulty || len(j.Log) > seen
		if hasNews && ctx.Err() == nil {
			j.report(ctx, changed, fault)
			wasFaulty = fault != nil
		}
		if j.ended() {
			return j.Drain.Verdict(), nil
		}
		pause := Recheck
		if err != nil || len(j.Log) == 0 || tail.Behind(j) {
			pause = 20 * time.Millisecond
		}
		if !signal.Await(ctx, pause) {
			return j.Drain.Verdict(), ctx.Err()
		}
	}
}

// syncOrGiveUp fails for good once a log has stayed empty for longer than a replica can lag.
func (j *Journal) syncOrGiveUp(ctx context.Context, started time.Time) error {
	err := j.Sync(ctx)
	if err == nil && len(j.Log) == 0 && time.Since(started) > patience {
		return port.Permanent(cmp.Or(j.Damaged(), fmt.Errorf("%w: %s", ErrUnknown, j.id)))
	}
	return err
}

// report rests after a slow callback, so that more changes share the next.
func (j *Journal) report(ctx context.Context, changed func(*Journal, error), fault error) {
	began := time.Now()
	changed(j, fault)
	if !j.ended() {
		pace.Yield(ctx, began)
	}
}
