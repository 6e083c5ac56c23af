package jetstream

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// refusalMemory is longer than the pause between a writer's tries, and than the election of a leader.
const refusalMemory = 8 * time.Second

// refusals holds each stream's last write, if the server refused it or did not answer.
type refusals struct {
	mu       sync.Mutex
	byStream map[string]refusal
}

type refusal struct {
	err error
	// at is when it last happened, and countsAt when a server that is merely silent has been so for too long.
	at, countsAt time.Time
}

// note takes the error of a write.
func (r *refusals) note(stream string, err error) {
	_, answered := errors.AsType[*jetstream.APIError](err)
	if !answered && !errors.Is(err, context.DeadlineExceeded) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	before := r.byStream[stream]
	latest := refusal{err: err, at: now}
	switch {
	case answered:
		latest.countsAt = now
	case now.Sub(before.at) < refusalMemory:
		latest.countsAt = before.countsAt
	default:
		latest.countsAt = now.Add(refusalMemory)
	}
	if r.byStream == nil {
		r.byStream = map[string]refusal{}
	}
	r.byStream[stream] = latest
}

func (r *refusals) forget(stream string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byStream, stream)
}

// WriteFault returns why the server has just refused a write, unless it has taken one to that stream since.
func (s *Store) WriteFault() error {
	r := &s.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stream := range slices.Sorted(maps.Keys(r.byStream)) {
		refused := r.byStream[stream]
		if time.Since(refused.at) < refusalMemory && !refused.at.Before(refused.countsAt) {
			return refused.err
		}
	}
	return nil
}
