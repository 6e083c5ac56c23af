package guard

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/client-go/util/workqueue"

	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
)

const (
	keeperWorkers = 8
	keeperRetry   = 30 * time.Second
	// heldRecheck allows for a notice of the log that was lost.
	heldRecheck = 10 * time.Second
)

// keeper gives each machine the guard pods that its drain calls for.
type keeper struct {
	guard *Guard
	queue workqueue.TypedRateLimitingInterface[string]

	mu sync.Mutex
	// drains holds the open drains that it has read, by machine, and machines their machines, by ID.
	drains   map[string]*journal.Journal
	machines map[string]string
}

// Changed says that a machine's guard pods may need a change.
func (g *Guard) Changed(machine string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.keeper != nil {
		g.keeper.queue.Add(machine)
	}
}

func (g *Guard) setKeeper(k *keeper) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.keeper = k
}

// Keep works until the context ends.
func (g *Guard) Keep(ctx context.Context) {
	k := &keeper{
		guard:    g,
		queue:    workqueue.NewTypedRateLimitingQueue[string](pace.NewRetries(keeperRetry)),
		drains:   map[string]*journal.Journal{},
		machines: map[string]string{},
	}
	context.AfterFunc(ctx, k.queue.ShutDown)
	if stop, err := g.engine.Store.Notify("", k.logGrew); err == nil { // without it, each is looked at again in a while
		defer stop()
	}
	g.setKeeper(k)
	defer g.setKeeper(nil)
	for _, machine := range g.cluster.Posts() {
		k.queue.Add(machine)
	}
	var workers sync.WaitGroup
	for range keeperWorkers {
		workers.Go(func() { k.work(ctx) })
	}
	workers.Wait()
}

func (k *keeper) logGrew(id string, _ uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if machine, known := k.machines[id]; known {
		k.queue.AddAfter(machine, newsPoll) // a burst of writes shares one look
	}
}

func (k *keeper) work(ctx context.Context) {
	for {
		machine, shutDown := k.queue.Get()
		if shutDown {
			return
		}
		k.look(ctx, machine)
		k.queue.Done(machine)
	}
}

func (k *keeper) look(ctx context.Context, machine string) {
	earlier := k.drainOf(machine)
	var open *journal.Journal
	err := k.guard.cluster.Post(ctx, machine, func() (held bool, err error) {
		open, held, err = k.isHeld(ctx, machine, earlier)
		return held, err
	})
	k.setDrain(machine, open)
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Str("node", machine).Msg("cannot keep the guard's pod; trying again")
		k.queue.AddRateLimited(machine)
		return
	}
	k.queue.Forget(machine)
	if open != nil {
		k.queue.AddAfter(machine, heldRecheck)
	}
}

// isHeld reads on in the drain that it knows, for as long as that is open.
func (k *keeper) isHeld(ctx context.Context, key string, known *journal.Journal) (open *journal.Journal, held bool, _ error) {
	if known != nil && known.Sync(ctx) == nil && !known.Drain.State().Ended() {
		return known, known.Drain.NeedsGuardPod(), nil
	}
	machine, err := k.guard.fleet.Machine(ctx, key)
	if err != nil {
		return nil, false, err
	}
	open, unproven, err := k.guard.engine.HeldDrain(ctx, machine)
	if err != nil || open == nil {
		return nil, unproven, err
	}
	return open, open.Drain.NeedsGuardPod(), nil
}

func (k *keeper) drainOf(machine string) *journal.Journal {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.drains[machine]
}

// setDrain takes nil for none.
func (k *keeper) setDrain(machine string, j *journal.Journal) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if earlier := k.drains[machine]; earlier != nil {
		delete(k.machines, earlier.ID())
		delete(k.drains, machine)
	}
	if j != nil {
		k.drains[machine] = j
		k.machines[j.ID()] = machine
	}
}
