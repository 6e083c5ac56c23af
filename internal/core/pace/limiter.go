package pace

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// turnLife is how long a turn counts as in use. One that hangs must not hold up the others.
	turnLife = 500 * time.Millisecond
	// urgentRun is how many urgent turns may pass an ordinary one, which is so never starved.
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
	// nextAt is when the rate allows the next turn.
	nextAt time.Time
	timer  *time.Timer
	urgent []*waiter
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

// For makes the context's turns count as the party's.
func For(ctx context.Context, party string) context.Context {
	return context.WithValue(ctx, claimKey{}, claim{party: party})
}

// Urgent has the context's turns go before those of all work that became urgent later.
func Urgent(ctx context.Context) context.Context {
	return context.WithValue(ctx, claimKey{}, claim{since: time.Now()})
}

type recheckKey struct{}

// Rechecking has a turn that was waited for used only if this check, and any that the context has, then passes.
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

// Limit sets the most turns in a second.
func (t *Limiter) Limit(perSecond int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.interval = time.Second / time.Duration(perSecond)
}

// HoldOff gives no turn for that long.
func (t *Limiter) HoldOff(pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if until := time.Now().Add(pause); until.After(t.nextAt) {
		t.nextAt = until
	}
}

// Take waits for a turn, and fails only if the context ends or its recheck does. With a nil Limiter there is no wait.
func (t *Limiter) Take(ctx context.Context) (done func(), _ error) {
	if t == nil {
		return func() {}, nil
	}
	w := &waiter{granted: make(chan struct{})}
	w.claim, _ = ctx.Value(claimKey{}).(claim)
	t.change(func() { t.enqueue(w) })
	waited := !w.isGranted()
	if waited {
		defer StopClocks(ctx)()
		select {
		case <-w.granted:
		case <-ctx.Done():
			t.change(func() {
				w.abandoned = true
				if w.isGranted() {
					t.inUse--
				}
			})
			return nil, ctx.Err()
		}
	}
	release := func() { t.change(func() { t.inUse-- }) }
	expiry := time.AfterFunc(turnLife, release)
	done = func() {
		if expiry.Stop() {
			release()
		}
	}
	if waited {
		if err := cmp.Or(recheck(ctx), ctx.Err()); err != nil {
			done()
			return nil, err
		}
	}
	return done, nil
}

func (w *waiter) isGranted() bool {
	select {
	case <-w.granted:
		return true
	default:
		return false
	}
}

func (t *Limiter) enqueue(w *waiter) {
	if !w.since.IsZero() {
		i, _ := slices.BinarySearchFunc(t.urgent, w.since.Add(1), func(other *waiter, after time.Time) int { return other.since.Compare(after) })
		t.urgent = slices.Insert(t.urgent, i, w)
	} else if t.waiting[w.party] = append(t.waiting[w.party], w); len(t.waiting[w.party]) == 1 {
		t.rotation = append(t.rotation, w.party)
	}
}

func (t *Limiter) dequeue() (w *waiter) {
	if len(t.urgent) > 0 && (t.passed < urgentRun || len(t.rotation) == 0) {
		w = t.urgent[0]
		t.urgent = t.urgent[1:]
		t.passed = t.passed + min(len(t.rotation), 1)
		return w
	}
	party := t.rotation[0]
	w = t.waiting[party][0]
	t.waiting[party] = t.waiting[party][1:]
	t.rotation = t.rotation[1:]
	t.passed = 0
	if len(t.waiting[party]) > 0 {
		t.rotation = append(t.rotation, party)
	} else {
		delete(t.waiting, party)
	}
	return w
}

// change edits the state, and gives the turns that are then due.
func (t *Limiter) change(edit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for edit(); t.inUse < t.atOnce && len(t.urgent)+len(t.rotation) > 0; {
		now := time.Now()
		if now.Before(t.nextAt) {
			if t.timer == nil {
				t.timer = time.AfterFunc(t.nextAt.Sub(now), func() { t.change(func() { t.timer = nil }) })
			}
			return
		}
		if w := t.dequeue(); !w.abandoned {
			t.inUse = t.inUse + 1
			t.nextAt = now.Add(t.interval - min(now.Sub(t.nextAt), burst))
			close(w.granted)
		}
	}
}
