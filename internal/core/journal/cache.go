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

// cacheLife covers the read models' next catch-up.
const cacheLife = 15 * time.Second

// cache holds the logs that this process has just written to, so that it need not read and parse them again.
type cache struct {
	mu   sync.Mutex
	logs map[string]*cachedLog
}

type cachedLog struct {
	log   []events.Event
	first uint64
	// last is compared with the store's, which shows that it still holds this very log.
	last   port.Record
	expiry *time.Timer
}

type cacheKey struct{}

// WithCache has the journals of a context share what they write. That is not for work whose job is to check the store.
func WithCache(ctx context.Context) context.Context {
	return context.WithValue(ctx, cacheKey{}, &cache{logs: map[string]*cachedLog{}})
}

func (c *cache) put(id string, entry *cachedLog) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier := c.logs[id]; earlier != nil {
		earlier.expiry.Stop()
	}
	entry.expiry = time.AfterFunc(cacheLife, func() { c.remove(id) })
	c.logs[id] = entry
}

func (c *cache) get(id string) *cachedLog {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.logs[id]
}

func (c *cache) remove(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.logs, id)
}

// saveToCache follows an append of that record.
func (j *Journal) saveToCache(ctx context.Context, last port.Record) {
	c, _ := ctx.Value(cacheKey{}).(*cache)
	if c == nil || j.isBrief() || j.Drain.Loss() != nil {
		return
	}
	c.put(j.id, &cachedLog{log: slices.Clip(j.Log), first: j.First, last: last})
}

// startFromCache fills a journal that has read nothing yet, if it can.
func (j *Journal) startFromCache(ctx context.Context) {
	c, _ := ctx.Value(cacheKey{}).(*cache)
	if c == nil || j.isBrief() || j.Last > 0 {
		return
	}
	entry := c.get(j.id)
	if entry == nil || !j.isStored(ctx, entry.last) {
		return
	}
	drain, err := fsm.Fold(entry.log)
	if err != nil {
		return
	}
	j.Log = entry.log
	j.Drain = drain
	j.Count = len(entry.log)
	j.First = entry.first
	j.Last = entry.last.Sequence
}

func (j *Journal) isStored(ctx context.Context, record port.Record) bool {
	for stored, err := range j.store.Records(ctx, j.id, record.After) {
		return err == nil && stored.Sequence == record.Sequence && bytes.Equal(stored.Lines, record.Lines)
	}
	return false
}
