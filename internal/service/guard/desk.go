package guard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/projectors"
)

const (
	// deskLife is how long a desk outlives its last request.
	deskLife = time.Minute
	// batchLimit is about as long as a request waits.
	batchLimit = 4 * time.Second
	// agentPatience keeps a silent kubelet from using up a batch's time, which would count as a failure of the store.
	agentPatience = time.Second
	newsPoll      = 20 * time.Millisecond
)

// desk takes one machine's requests. Those that arrive together share one read of the log, and one write.
type desk struct {
	guard   *Guard
	machine string
	// ctx is the service's, since a batch outlasts any one of its callers.
	ctx     context.Context
	arrived pace.Signal
	// released is how the log last had it, and posting lets one request at a time make the guard's pods.
	released atomic.Bool
	posting  pace.Mutex

	// usedAt is under the guard's lock.
	usedAt time.Time

	mu        sync.Mutex
	waiting   []waiter
	refusedAt map[string]time.Time // by UID

	// journal is the open drain's, or nil. Only serve uses it, and alerted.
	journal *journal.Journal
	alerted string
}

type waiter struct {
	request port.EvictionRequest
	result  chan result
}

type result struct {
	engine.Ruling
	err error
}

func (g *Guard) deskFor(ctx context.Context, machine string) *desk {
	g.mu.Lock()
	defer g.mu.Unlock()
	d := g.desks[machine]
	if d == nil {
		d = &desk{guard: g, machine: machine, ctx: ctx, arrived: pace.NewSignal(), refusedAt: map[string]time.Time{}}
		g.desks[machine] = d
		go d.serve()
	}
	d.usedAt = time.Now()
	return d
}

// closesIfIdle reports whether the desk has been removed. No request lasts as long as it must have been idle.
func (g *Guard) closesIfIdle(d *desk) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	idle := time.Since(d.usedAt) >= deskLife
	if idle {
		delete(g.desks, d.machine)
	}
	return idle
}

func (d *desk) pauseBefore(uid string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Until(d.refusedAt[uid].Add(repeatPause))
}

func (d *desk) noteRefusal(uid string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refusedAt[uid] = time.Now()
}

func (d *desk) ask(ctx context.Context, request port.EvictionRequest) (engine.Ruling, error) {
	w := waiter{request, make(chan result, 1)}
	d.mu.Lock()
	d.waiting = append(d.waiting, w)
	d.mu.Unlock()
	d.arrived.Raise()
	select {
	case answer := <-w.result:
		return answer.Ruling, answer.err
	case <-ctx.Done():
		return engine.Ruling{}, ctx.Err()
	}
}

func (d *desk) take() (batch []waiter) {
	d.mu.Lock()
	defer d.mu.Unlock()
	batch = d.waiting
	d.waiting = nil
	return batch
}

func (d *desk) serve() {
	for d.arrived.Await(d.ctx, deskLife) && !d.guard.closesIfIdle(d) {
		batch := d.take()
		requests := make([]port.EvictionRequest, len(batch))
		for i, w := range batch {
			requests[i] = w.request
		}
		rulings, err := d.rule(requests)
		for i, w := range batch {
			if err != nil {
				w.result <- result{err: err}
			} else {
				w.result <- result{Ruling: rulings[i]}
			}
		}
	}
}

// rule goes on to the machine's next drain, if the one that it has read ends.
func (d *desk) rule(requests []port.EvictionRequest) ([]engine.Ruling, error) {
	ctx, cancel := context.WithTimeout(pace.Urgent(d.ctx), batchLimit)
	defer cancel()
	for len(requests) > 0 {
		if err := d.findDrain(ctx, requests); err != nil {
			return nil, err
		}
		if d.journal == nil {
			break
		}
		rulings, err := d.guard.engine.Rule(ctx, d.journal, requests)
		if err == nil {
			d.follow(rulings)
			return rulings, nil
		}
		d.journal = nil
		if !errors.Is(err, engine.ErrDrainEnded) {
			return nil, err
		}
	}
	return make([]engine.Ruling, len(requests)), nil
}

// findDrain leaves the journal nil if the machine needs no drain.
func (d *desk) findDrain(ctx context.Context, requests []port.EvictionRequest) error {
	if d.journal != nil {
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	machine, err := d.guard.fleet.Machine(reading, d.machine)
	if err != nil || !machine.Closed {
		return err
	}
	var uids []string
	for _, request := range requests {
		uids = append(uids, request.UID)
	}
	j, err := d.guard.engine.OpenGuarded(ctx, machine, uids)
	asksForGuard := slices.ContainsFunc(requests, func(request port.EvictionRequest) bool { return request.OfGuard })
	if err == nil && j == nil && asksForGuard {
		j, err = d.requireAllClear(ctx, machine)
	}
	if err == nil {
		d.journal = j
	}
	return err
}

var errBehind = errors.New("its watch of the node is behind")

// requireAllClear keeps a watch that has yet to show a reopening from ending the hold of the closing after that.
// It returns a drain that has been opened meanwhile.
func (d *desk) requireAllClear(ctx context.Context, machine port.MachineState) (*journal.Journal, error) {
	j, unproven, err := d.guard.engine.HeldDrain(ctx, machine)
	if err == nil && j == nil && unproven {
		return nil, errBehind
	}
	return j, err
}

// follow acts on what the log now holds.
func (d *desk) follow(rulings []engine.Ruling) {
	d.released.Store(d.journal.Drain.Released())
	alert := projectors.Alert{State: projectors.GaveWay, Drain: d.journal.ID(), Target: d.journal.Drain.Opened().Target, Since: d.journal.Began()}
	for _, ruling := range rulings {
		if ruling.Answer == events.GaveWay {
			alert.Blockers = append(alert.Blockers, ruling.Cause)
		}
	}
	if len(alert.Blockers) > 0 && d.alerted != alert.Drain {
		d.alerted = alert.Drain
		go d.guard.gaveWay(d.ctx, alert)
	}
}
