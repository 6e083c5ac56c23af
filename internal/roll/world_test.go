package roll

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/memstore"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/wire"
)

// world is a simulated pool, which checks the promises of rolls against what really happens to its nodes.
type world struct {
	t       *testing.T
	seed    uint64
	log     Unrecorded
	drains  *memstore.Store
	maxDown int

	mu     sync.Mutex
	random *rand.Rand
	nodes  []*node
	// hookDone holds the nodes whose hook a roll has logged as done, by the roll's key.
	hookDone map[[2]string]bool
	rolls    fsm.Rolls
}

type node struct {
	name              string
	closed, drained   bool
	hooked            bool
	boots             int
	readyAt, agentAt  time.Time
	breaksAgent, held bool
}

func (n *node) down() bool { return n.closed || time.Now().Before(n.readyAt) }

func newWorld(t *testing.T, seed uint64, size, maxDown int) *world {
	w := &world{t: t, seed: seed, drains: memstore.New(), maxDown: maxDown, random: rand.New(rand.NewPCG(seed, 0)), hookDone: map[[2]string]bool{}}
	for i := range size {
		w.nodes = append(w.nodes, &node{name: fmt.Sprint("n", i)})
	}
	return w
}

func (w *world) broken(format string, args ...any) {
	w.t.Errorf("seed %d: %s", w.seed, fmt.Sprintf(format, args...))
}

func (w *world) upTo(limit time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Duration(w.random.Int64N(int64(limit)))
}

func (w *world) with(target events.Target, do func(*node)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, n := range w.nodes {
		if n.name == target.Name || target.Name == "" {
			do(n)
		}
	}
}

// process is one command. Once it has crashed, nothing that it does arrives.
type process struct {
	*world
	key   string
	alive context.Context
}

var errCrashed = errors.New("crashed")

func (p process) reach() error {
	if !pace.Pause(p.alive, p.upTo(200*time.Millisecond)) {
		return errCrashed
	}
	return nil
}

func (p process) newRoll(names []string, terms events.RollTerms) *Roll {
	terms.PostDrain, terms.ExpectReboot, terms.Restore, terms.WaitDaemons, terms.MaxDown = p.key, true, true, true, p.maxDown
	r := &Roll{
		Plan:    Plan{Key: p.key, Terms: terms, PostDrain: p.key, Recorded: true, Selection: events.Target{Kind: events.KindNode}},
		Service: p, Operator: operator{p}, Book: &Book{RollLog: p},
		Load:    func(ctx context.Context, id string) (*journal.Journal, error) { return journal.Load(ctx, p.drains, id) },
		Auditor: func() (wire.Auditor, error) { return p, nil },
	}
	for _, name := range names {
		r.Targets = append(r.Targets, events.Target{Kind: events.KindNode, Name: name})
	}
	return r
}

func (p process) ReadRolls(ctx context.Context, after uint64) (wire.RollPage, error) {
	if err := p.reach(); err != nil {
		return wire.RollPage{}, err
	}
	return p.log.ReadRolls(ctx, after)
}

func (p process) Renew(ctx context.Context, lease wire.RollLease) error {
	if err := p.reach(); err != nil {
		return err
	}
	return p.log.Renew(ctx, lease)
}

func (p process) AppendRoll(ctx context.Context, after uint64, event events.RollEvent) error {
	if err := p.reach(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.log.AppendRoll(ctx, after, event); err != nil {
		return err
	}
	if r := p.rolls.Get(event.Roll); event.Change == events.RollProgress {
		was, now := r.Targets[event.From], event.Targets[0]
		if was.Step == events.StepPending && r.State != events.RollRunning {
			p.broken("%s was begun by a roll that is %s", now.Target, r.State)
		}
		p.hookDone[[2]string{r.Key, now.UID}] = p.hookDone[[2]string{r.Key, now.UID}] || now.Step == events.StepReboot
	}
	if p.rolls.Apply(event).Damaged {
		p.broken("the rules refuse %+v", event)
	}
	if event.Change == events.RollProgress && p.random.IntN(10) == 0 {
		return errors.New("the answer was lost")
	}
	return nil
}

func (process) Find(context.Context, wire.Query) ([]string, error)      { return nil, nil }
func (process) Report(context.Context, wire.Query) (wire.Report, error) { return wire.Report{}, nil }

func (p process) Predict(_ context.Context, request wire.Request) (wire.Forecast, error) {
	return wire.Forecast{UID: request.Target.Name}, p.reach()
}

func (p process) Machines(_ context.Context, request wire.Request) (machines []wire.Machine, _ error) {
	p.with(request.Target, func(n *node) {
		machines = append(machines, wire.Machine{
			Target: events.Target{Kind: events.KindNode, Name: n.name}, UID: n.name, Boot: fmt.Sprint("b", n.boots), Closed: n.closed, Ready: !time.Now().Before(n.readyAt),
			Daemons: []events.Daemon{{Owner: "agent", Name: "agent-" + n.name, Life: fmt.Sprint(n.boots), Ready: !time.Now().Before(n.agentAt)}},
		})
	})
	return machines, p.reach() // so the answer is old when it arrives
}

func (p process) add(id string, event events.Event) error {
	j := journal.New(p.drains, id)
	return j.Decide(context.Background(), nil, func() ([]events.Event, error) { return []events.Event{event}, nil })
}

func (p process) Tell(_ context.Context, word wire.Word) (wire.Reply, error) {
	if err := p.reach(); err != nil {
		return wire.Reply{}, err
	}
	return wire.Reply{}, p.add(word.ID, events.Event{Type: events.TypeHook, Hook: word.Hook})
}

func (p process) Open(_ context.Context, request wire.Request) (wire.Reply, error) {
	if err := p.reach(); err != nil {
		return wire.Reply{}, err
	}
	p.with(request.Target, func(n *node) {
		was := n.down()
		n.closed = true
		if down := len(slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return !n.down() })); !was && p.maxDown > 0 && down > p.maxDown {
			p.broken("closing %s makes %d nodes down, and the limit is %d", n.name, down, p.maxDown)
		}
	})
	opened := events.Opened{ID: journal.NewID(time.Now()), Cluster: "c", Target: request.Target, UID: request.Target.Name}
	return wire.Reply{ID: opened.ID}, p.add(opened.ID, events.Event{Type: events.TypeOpened, Opened: &opened})
}

func (p process) Restore(_ context.Context, request wire.Request) (wire.Reply, error) {
	err := p.reach()
	p.with(request.Target, func(n *node) {
		if err == nil && n.hooked {
			p.broken("%s was reopened under a hook", n.name)
		} else if err == nil {
			n.closed, n.drained = false, false
		}
	})
	return wire.Reply{}, err
}

type operator struct{ process }

func (operator) Say(string)                       {}
func (operator) Name(target events.Target) string { return target.Name }

func (o operator) Follow(ctx context.Context, request wire.Request, _ wire.Reply) (err error) {
	if !pace.Pause(ctx, o.upTo(5*time.Second)) {
		return ctx.Err()
	}
	o.with(request.Target, func(n *node) {
		if n.drained = n.closed && !n.held; !n.drained {
			err = ErrTimedOut
		}
	})
	return err
}

func (o operator) Shell(ctx context.Context, _ string, target events.RollTarget) error {
	o.with(target.Target, func(n *node) {
		if o.hookDone[[2]string{o.key, n.name}] || n.hooked || !n.drained {
			o.broken("the hook of %s runs on %+v; logged as done: %t", o.key, *n, o.hookDone[[2]string{o.key, n.name}])
		}
		n.hooked = true
	})
	defer o.with(target.Target, func(n *node) { n.hooked = false })
	if !pace.Pause(ctx, o.upTo(3*time.Second)) {
		return ctx.Err()
	}
	away := o.upTo(10 * time.Second)
	o.with(target.Target, func(n *node) {
		if n.boots, n.readyAt, n.agentAt = n.boots+1, time.Now().Add(away), time.Now().Add(away+time.Second); n.breaksAgent {
			n.agentAt = n.agentAt.AddDate(1, 0, 0)
		}
	})
	return nil
}
