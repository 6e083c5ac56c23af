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
func Follow(ctx context.Context, store port.Log, id string, changed func(*Journal, error)) (events.Verdict, error) {
	j := New(store, id)
	signal := pace.NewSignal()
	tail, err := j.Tail(signal)
	if err != nil {
		return events.Verdict{}, err
	}
	defer tail.Stop()
	for started, faulty := time.Now(), false; ; {
		seen := len(j.Log)
		err := j.Sync(ctx)
		if err == nil && len(j.Log) == 0 && time.Since(started) > patience {
			err = port.Permanent(cmp.Or(j.Damaged(), fmt.Errorf("%w: %s", ErrUnknown, id)))
		}
		if err == nil && j.Drain.State().Ended() && j.Damaged() != nil {
			return events.Verdict{}, port.Permanent(j.Damaged())
		}
		if port.IsPermanent(err) {
			return j.Drain.Verdict(), err
		}
		if fault := cmp.Or(err, j.Damaged()); ctx.Err() == nil && (fault != nil || faulty || len(j.Log) > seen) {
			began := time.Now()
			changed(j, fault)
			if !j.Drain.State().Ended() {
				pace.Yield(ctx, began)
			}
			faulty = fault != nil
		}
		if j.Drain.State().Ended() {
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
