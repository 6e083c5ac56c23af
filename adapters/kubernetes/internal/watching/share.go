package watching

import (
	"context"
	"reflect"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

const (
	// detourSeconds is the life of a watch that had to go to the API server. Its last bookmark lets the next one share.
	detourSeconds = 10
	// maxDetours is how many watches go there at a time while the shared one is down. If all did, they would keep it down.
	maxDetours = 32
	// lull is how long the shared watch must have been silent before the API server is asked whether it is behind.
	lull = 50 * time.Millisecond
	// deadSilence is how long it must then stay behind without a word before drains stop waiting for it.
	deadSilence = 5 * time.Second
)

// Share returns a lister whose watches the broadcaster serves when it can. Their objects must not be changed.
func (b *Broadcaster[T]) Share(l Lister[T]) Lister[T] {
	direct := l.watch
	turnEnds := time.Time{}
	l.watch = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		// The end of a backlog's watch must mean "caught up", and the shared watch may itself be behind.
		if *options.TimeoutSeconds != backlogSeconds {
			if shared := b.subscribe(ctx, l.scope, kubeapi.Revision(options.ResourceVersion)); shared != nil {
				return shared, nil
			}
		}
		b.mu.Lock()
		fed := b.fed
		fault := b.fault
		b.mu.Unlock()
		if fed {
			options.TimeoutSeconds = new(min(*options.TimeoutSeconds, detourSeconds))
		}
		if fault != nil && time.Now().After(turnEnds) {
			turn := b.detours.reserve()
			turnEnds = time.Now().Add(turn.Delay() + detourSeconds*time.Second)
			if turn.Delay() > 0 {
				return nil, &crowdedError{fault, func(ctx context.Context) { b.awaitTurn(ctx, turn) }}
			}
		}
		return direct(ctx, options)
	}
	l.backlog = func(ctx context.Context, from, until uint64) ([]change, bool) {
		return b.backlog(ctx, l.scope, from, until)
	}
	return l
}

type detours struct {
	once    sync.Once
	limiter *rate.Limiter
}

func (d *detours) reserve() *rate.Reservation {
	d.once.Do(func() { d.limiter = rate.NewLimiter(rate.Every(detourSeconds*time.Second/maxDetours), maxDetours) })
	return d.limiter.Reserve()
}

// crowdedError is the shared watch's fault, for a watch that must await its turn at the API server.
type crowdedError struct {
	error
	await func(context.Context)
}

// awaitTurn also returns once the shared watch is back.
func (b *Broadcaster[T]) awaitTurn(ctx context.Context, turn *rate.Reservation) {
	defer turn.Cancel() // which does nothing once it has come
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.fault != nil && turn.Delay() > 0 && b.awaitNews(ctx, turn.Delay()) {
	}
}

// settling is what is known of whether a silent shared watch is behind.
type settling struct {
	// The watch has delivered every change from before settledAt. AskedAt is when that was last put to the API server.
	settledAt, askedAt time.Time
	// suspectAt is since when the watch has been silent, although the API server has not said that it has everything.
	suspectAt time.Time
	// handling is set while the watch waits for its own reader, which is no silence.
	asking, handling bool
}

// backlog returns the scope's changes between a position and a list's revision, or false if only the API server can.
// That revision may be another resource's, which no event here will reach.
func (b *Broadcaster[T]) backlog(ctx context.Context, scope Scope, from, until uint64) ([]change, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for began := time.Now(); b.live && b.latest < until && b.settledAt.Before(began); {
		switch {
		case b.asking, b.handling:
		case !b.suspectAt.IsZero() && time.Since(b.suspectAt) >= deadSilence:
			return nil, false
		case time.Since(b.last.at) >= lull && time.Since(b.askedAt) >= backlogSeconds*time.Second:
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
	ctx, cancel := pace.Within(ctx, backlogSeconds*time.Second+kubeapi.ContactTimeout)
	defer cancel()
	watcher, err := source.watch(ctx, metav1.ListOptions{ResourceVersion: strconv.FormatUint(latest, 10), TimeoutSeconds: new(int64(backlogSeconds))})
	nothing := false
	if err == nil {
		_, something := <-watcher.ResultChan()
		nothing = !something && ctx.Err() == nil && reflect.TypeOf(watcher) != brokenWatch
		watcher.Stop()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.asking = false
	if nothing {
		b.settledAt = b.askedAt
		b.suspectAt = time.Time{}
	} else if b.latest == latest && !b.handling && b.suspectAt.IsZero() {
		b.suspectAt = time.Now()
	}
	b.tell()
}
