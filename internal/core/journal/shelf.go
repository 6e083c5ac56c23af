package journal

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// shelfLife covers the read models' next catch-up.
const shelfLife = 15 * time.Second

// shelf holds the logs that this process has just written to, so that it need not read and parse them again.
type shelf struct {
	mu   sync.Mutex
	logs map[string]*shelved
}

type shelved struct {
	log   []events.Event
	first uint64
	// last shows that the store still holds this very log.
	last   port.Record
	expiry *time.Timer
}

type shelfKey struct{}

// Sharing has the journals of a context share what they write. That is not for work whose job is to check the store.
func Sharing(ctx context.Context) context.Context {
	return context.WithValue(ctx, shelfKey{}, &shelf{logs: map[string]*shelved{}})
}

// shelve follows an append of that record.
func (j *Journal) shelve(ctx context.Context, last port.Record) {
	s, _ := ctx.Value(shelfKey{}).(*shelf)
	if s == nil || j.each != nil || j.Drain.Loss() != nil {
		return
	}
	last.Lines = bytes.Clone(last.Lines)
	entry := &shelved{log: slices.Clip(j.Log), first: j.First, last: last}
	id := j.id
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier := s.logs[id]; earlier != nil {
		earlier.expiry.Stop()
	}
	s.logs[id], entry.expiry = entry, time.AfterFunc(shelfLife, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.logs, id)
	})
}

// unshelve starts an empty journal from the shelf, if it can.
func (j *Journal) unshelve(ctx context.Context) {
	s, _ := ctx.Value(shelfKey{}).(*shelf)
	if s == nil || j.each != nil || j.Last > 0 {
		return
	}
	s.mu.Lock()
	entry := s.logs[j.id]
	s.mu.Unlock()
	if entry == nil {
		return
	}
	for stored, err := range j.store.Records(ctx, j.id, entry.last.After) {
		if err != nil || stored.Sequence != entry.last.Sequence || !bytes.Equal(stored.Lines, entry.last.Lines) {
			return
		}
		if drain, err := fsm.Fold(entry.log); err == nil {
			j.Log = entry.log
			j.Drain = drain
			j.Count = len(entry.log)
			j.First = entry.first
			j.Last = stored.Sequence
		}
		return
	}
}
