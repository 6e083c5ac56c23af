package watching

import (
	"context"
	"reflect"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

const (
	// lull is how long the shared watch must have been silent before the API server is asked whether it is behind.
	lull = 50 * time.Millisecond
	// deadSilence is how long it must then stay behind and silent before drains stop waiting for it.
	deadSilence = 5 * time.Second
)

// settling is what is known of whether a silent shared watch is behind.
type settling struct {
	// The watch has delivered every change from before settledAt. AskedAt is when that was last put to the API server.
	settledAt, askedAt time.Time
	// suspectAt is since when the watch has been silent, although the API server has not said that it has everything.
	suspectAt time.Time
	// handling is set while the watch waits for its own reader, which is no silence.
	asking, handling bool
}

func (s *settling) busy() bool { return s.asking || s.handling }

func (s *settling) seemsDead() bool {
	return !s.busy() && !s.suspectAt.IsZero() && time.Since(s.suspectAt) >= deadSilence
}

func (b *Broadcaster[T]) dueToAsk() bool {
	return !b.busy() && time.Since(b.last.at) >= lull && time.Since(b.askedAt) >= backlogSeconds*time.Second
}

// backlog returns the scope's changes between a position and a list's revision, or false if only the API server can.
// That revision may be another resource's, which no event here will reach.
func (b *Broadcaster[T]) backlog(ctx context.Context, scope Scope, from, until uint64) ([]change, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	began := time.Now()
	for b.live && b.latest < until && b.settledAt.Before(began) {
		if b.seemsDead() {
			return nil, false
		}
		if b.dueToAsk() {
			b.asking = true
			b.askedAt = time.Now()
			go b.settle(pace.Urgent(pace.Apart(ctx)), b.source, b.latest)
		}
		if !b.awaitNews(ctx, lull) {
			return nil, false
		}
	}
	changes, whole := b.after(nodeIn[T](scope), scope, from)
	return changes, whole && b.live
}

// settle asks, for all who wait, whether anything follows the revision.
func (b *Broadcaster[T]) settle(ctx context.Context, source Lister[T], latest uint64) {
	settled := source.nothingFollows(ctx, latest)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.asking = false
	stillSilent := b.latest == latest && !b.handling
	switch {
	case settled:
		b.settledAt = b.askedAt
		b.suspectAt = time.Time{}
	case stillSilent && b.suspectAt.IsZero():
		b.suspectAt = time.Now()
	}
	b.signalNews()
}

// nothingFollows reports whether a short watch from the revision ran its course with no event.
func (l Lister[T]) nothingFollows(ctx context.Context, rev uint64) bool {
	ctx, cancel := pace.Within(ctx, backlogSeconds*time.Second+kubeapi.ContactTimeout)
	defer cancel()
	watcher, err := l.watch(ctx, metav1.ListOptions{ResourceVersion: strconv.FormatUint(rev, 10), TimeoutSeconds: new(int64(backlogSeconds))})
	if err != nil {
		return false
	}
	defer watcher.Stop()
	_, something := <-watcher.ResultChan()
	return !something && ctx.Err() == nil && reflect.TypeOf(watcher) != brokenWatch
}
