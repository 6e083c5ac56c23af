package roll

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

var (
	// ErrTimedOut is what an Operator wraps in the error of a drain that timed out.
	ErrTimedOut = errors.New("the drain timed out")
	// ErrOvertaken is the cause of a task's context that the roll has ended, although the command goes on.
	ErrOvertaken = errors.New("the roll no longer needs this")
)

// Plan is what a roll is asked to do.
type Plan struct {
	fsm.RollCommand
	Request wire.Request
	// Selection picks the nodes that --max-down counts. With a selector it picked the targets too, through Narrow.
	Selection events.Target
	Narrow    func(node events.Target) (events.Target, error)
	Hooks     Hooks
	// MaxUnavailable and WaitDaemonsGiven are flags that Fit turns into terms.
	MaxUnavailable   Share
	WaitDaemonsGiven bool
	// Guarded is set if a flag was given that only a roll with a log can honour.
	Guarded bool
	// Unrecorded is set if the roll's log dies with the command, because the service is too old to keep it.
	Unrecorded bool
}

// Hooks are commands for the Operator's shell, or empty.
type Hooks struct{ PreDrain, PostDrain, Verify string }

// Operator is whoever typed the command. Hooks run there, and nowhere else.
type Operator interface {
	// Open starts or joins a drain, and Follow shows it to its end. That returns nil only if it is complete.
	Open(ctx context.Context, request wire.Request) (wire.Reply, error)
	Follow(ctx context.Context, request wire.Request, reply wire.Reply) error
	// Shell starts a hook for a target at once, and waits for it.
	Shell(ctx context.Context, command string, target events.RollTarget) error
	// Say tells of the roll itself.
	Say(line string)
}

// Drains reads the logs of drains.
type Drains interface {
	// Load reads a drain as it stands now.
	Load(ctx context.Context, id string) (*journal.Journal, error)
	// Latest returns the target's latest drain in each real cluster that goes by the name.
	Latest(ctx context.Context, target events.Target) ([]projectors.Pointer, error)
	// Auditor is opened only when it is needed, and once.
	Auditor() (wire.Auditor, error)
}

// Roll is one command's work on its targets.
type Roll struct {
	Plan
	Rolls    Rolls
	Service  wire.Service
	Drains   Drains
	Operator Operator

	// rehearsal names the command's rehearsals, and pool is what they found of the nodes that --max-down counts.
	rehearsal string
	pool      []fsm.RollPoolNode
	// vetted holds the targets that have been found fit to drain.
	vetted map[events.Target]bool
}

func (r *Roll) sayf(format string, args ...any) { r.Operator.Say(fmt.Sprintf(format, args...)) }

// RequestFor returns the request for a target's drain.
func (r *Roll) RequestFor(target events.Target, last bool) wire.Request {
	request := r.Request
	request.Target = target
	if !target.Kind.IsMachine() || last {
		return request
	}
	// The next node must not lose its workloads while this one's are still missing.
	if !request.Gives(wire.OptionWaitReplacements) {
		request.Policy.WaitReplacements = true
		request.Policy.Reopens = r.comesBack() && !r.Unrecorded
	}
	return request
}

// comesBack reports whether each node, or one in its place, takes work again before the next is drained.
func (r *Roll) comesBack() bool { return r.Terms.Restore || r.Terms.ExpectReplacement }

func (r *Roll) requestAt(i int) wire.Request {
	return r.RequestFor(r.Targets[i], i == len(r.Targets)-1)
}

// Rehearse returns the forecast of the target at that index, with those before it that would still be closed.
func (r *Roll) Rehearse(ctx context.Context, i int) (wire.Forecast, error) {
	request := r.requestAt(i)
	closed := r.Targets[:i]
	if r.comesBack() {
		closed = closed[max(i-r.Terms.AtOnce+1, 0):]
	}
	r.rehearsal = cmp.Or(r.rehearsal, rand.Text())
	request.Rehearsal = &wire.Rehearsal{ID: r.rehearsal, Reopened: r.comesBack()}
	for _, target := range closed {
		if target.Kind.IsMachine() {
			request.Rehearsal.After = append(request.Rehearsal.After, target.Name)
		}
	}
	forecast, err := r.Service.Predict(ctx, request)
	if err != nil || r.Terms.MaxDown == 0 {
		return forecast, err
	}
	return forecast, r.foreseeDownLimit(ctx, closed, &forecast)
}

// foreseeDownLimit puts the pool as it is, with the targets that the roll has left closed by then, to the rule of --max-down.
func (r *Roll) foreseeDownLimit(ctx context.Context, closed []events.Target, forecast *wire.Forecast) (err error) {
	if r.pool == nil {
		r.pool, err = r.nodes(ctx, r.Selection)
	}
	down := map[string]string{}
	for _, node := range r.pool {
		isTarget := func(target events.Target) bool { return target == node.Target || target.Name == node.Target.Alias }
		leftClosed := !r.comesBack() && slices.ContainsFunc(closed, isTarget)
		if node.Closed || !node.Ready || leftClosed {
			down[node.UID] = r.Describe(node.Target)
		}
	}
	if what := fsm.DownLimit(r.Terms, len(r.pool), down, forecast.UID); what != "" {
		forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonRollStalled, Message: "the roll would wait for " + what})
	}
	return err
}

// Vet shows each target's forecast, and fails at the first that would be refused.
func (r *Roll) Vet(ctx context.Context, show func(wire.Forecast) error) error {
	for i := range r.Targets {
		forecast, err := r.Service.Predict(ctx, r.requestAt(i))
		err = cmp.Or(err, forecast.Refusal())
		if err == nil {
			err = show(forecast)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// predictAll makes a few forecasts at a time, since no target begins until all have theirs. After an error that is
// not about one target, it makes no more.
func (r *Roll) predictAll(ctx context.Context, targets []events.Target) ([]wire.Forecast, []error) {
	const atOnce = 8
	forecasts := make([]wire.Forecast, len(targets))
	errs := make([]error, len(targets))
	var predictions errgroup.Group
	var failed atomic.Bool
	predictions.SetLimit(atOnce)
	for i := 0; i < len(targets) && !failed.Load(); i++ {
		predictions.Go(func() error {
			forecasts[i], errs[i] = r.Service.Predict(ctx, r.RequestFor(targets[i], i == len(targets)-1))
			if errs[i] != nil && !errors.Is(errs[i], port.ErrNotFound) {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = predictions.Wait() // each error is in its place
	return forecasts, errs
}
