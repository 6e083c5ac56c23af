package pace

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// slotLife is how long a slot counts as in use. One that hangs must not hold up the others.
	slotLife = 500 * time.Millisecond
	// urgentRun is how many urgent slots may pass an ordinary one, which is so never starved.
	urgentRun = 4
	// burst is how much unused time a rate may make up for.
	burst = 100 * time.Millisecond
)

// Limiter shares something scarce: urgent work goes first, oldest first, and the rest by party in rotation.
// Work that waits here costs nothing and cannot time out, so a backlog does not make itself longer.
type Limiter struct {
	atOnce int

	mu       sync.Mutex
	interval time.Duration
	inUse    int
	// nextAt is when the rate allows the next slot.
	nextAt time.Time
	timer  *time.Timer
	urgent []*waiter
	// passed counts the urgent slots in a row that ordinary work has waited through.
	passed int
	// rotation holds the parties that have waiters.
	rotation []string
	waiting  map[string][]*waiter
}

type waiter struct {
	claim
	granted   chan struct{}
	abandoned bool
}

// claim is whose work a context is for. Since is zero unless it is urgent.
type claim struct {
	party string
	since time.Time
}

type claimKey struct{}

// For makes the context's slots count as the party's.
func For(ctx context.Context, party string) context.Context {
	return context.WithValue(ctx, claimKey{}, claim{party: party})
}

// Urgent has the context's slots go before those of all work that became urgent later.
func Urgent(ctx context.Context) context.Context {
	return context.WithValue(ctx, claimKey{}, claim{since: time.Now()})
}

type recheckKey struct{}

// Rechecking has a slot that was waited for used only if this check, and any that the context has, then passes.
func Rechecking(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, recheckKey{}, func() error {
		if err := recheck(ctx); err != nil {
			return err
		}
		return check()
	})
}

func recheck(ctx context.Context) error {
	if check, _ := ctx.Value(recheckKey{}).(func() error); check != nil {
		return check()
	}
	return nil
}

// NewLimiter lets so many be in use at once, at any rate.
func NewLimiter(atOnce int) *Limiter {
	return &Limiter{atOnce: atOnce, waiting: map[string][]*waiter{}}
}

// Limit sets the most slots in a second.
func (l *Limiter) Limit(perSecond int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.interval = time.Second / time.Duration(perSecond)
}

// HoldOff gives no slot for that long.
func (l *Limiter) HoldOff(pause time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(pause); until.After(l.nextAt) {
		l.nextAt = until
	}
}

// Take waits for a slot, and fails only if the context ends or its recheck does. With a nil Limiter there is no wait.
func (l *Limiter) Take(ctx context.Context) (done func(), _ error) {
	if l == nil {
		return func() {}, nil
	}
	w := &waiter{granted: make(chan struct{})}
	w.claim, _ = ctx.Value(claimKey{}).(claim)
	l.change(func() { l.enqueue(w) })
	if w.isGranted() {
		return l.hold(), nil
	}
	restartClocks := StopClocks(ctx)
	defer restartClocks()
	select {
	case <-w.granted:
	case <-ctx.Done():
		l.change(func() { l.abandon(w) })
		return nil, ctx.Err()
	}
	done = l.hold()
	if err := cmp.Or(recheck(ctx), ctx.Err()); err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// hold keeps a granted slot until the function is called, or for slotLife.
func (l *Limiter) hold() (done func()) {
	release := func() { l.change(func() { l.inUse-- }) }
	expiry := time.AfterFunc(slotLife, release)
	return func() {
		stillHeld := expiry.Stop()
		if stillHeld {
			release()
		}
	}
}

func (l *Limiter) abandon(w *waiter) {
	w.abandoned = true
	if w.isGranted() {
		l.inUse--
	}
}

func (w *waiter) isGranted() bool {
	select {
	case <-w.granted:
		return true
	default:
		return false
	}
}

func (l *Limiter) enqueue(w *waiter) {
	if !w.since.IsZero() {
		i, _ := slices.BinarySearchFunc(l.urgent, w.since.Add(1), func(other *waiter, after time.Time) int { return other.since.Compare(after) })
		l.urgent = slices.Insert(l.urgent, i, w)
		return
	}
	if len(l.waiting[w.party]) == 0 {
		l.rotation = append(l.rotation, w.party)
	}
	l.waiting[w.party] = append(l.waiting[w.party], w)
}

func (l *Limiter) dequeue() (w *waiter) {
	othersWait := len(l.rotation) > 0
	othersAreDue := othersWait && l.passed >= urgentRun
	if len(l.urgent) > 0 && !othersAreDue {
		w = l.urgent[0]
		l.urgent = l.urgent[1:]
		if othersWait {
			l.passed++
		}
		return w
	}
	party := l.rotation[0]
	w = l.waiting[party][0]
	l.waiting[party] = l.waiting[party][1:]
	l.rotation = l.rotation[1:]
	l.passed = 0
	if len(l.waiting[party]) > 0 {
		l.rotation = append(l.rotation, party)
	} else {
		delete(l.waiting, party)
	}
	return w
}

// change edits the state, and gives the slots that are then due.
func (l *Limiter) change(edit func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit()
	for l.inUse < l.atOnce && len(l.urgent)+len(l.rotation) > 0 {
		now := time.Now()
		if now.Before(l.nextAt) {
			if l.timer == nil {
				l.timer = time.AfterFunc(l.nextAt.Sub(now), func() { l.change(func() { l.timer = nil }) })
			}
			return
		}
		w := l.dequeue()
		if !w.abandoned {
			l.inUse++
			l.nextAt = now.Add(l.interval - min(now.Sub(l.nextAt), burst))
			close(w.granted)
		}
	}
}
