// Package engine runs drains: it feeds watchers' observations through the rules into the log, and
// carries out what the stored events call for. Any number of engines may run one drain at once.
package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/source"
	"github.com/allclear-io/allclear/internal/wire"
)

// Engine implements wire.Service on a store.
type Engine struct {
	Store   *jetstream.Store
	Cluster string
	// Adapter is called only when a cluster is needed, so reading the log needs no credentials.
	Adapter func(events.Orchestrator) (source.Adapter, error)
	// Sight, where a survey runs, returns how a machine stands now.
	Sight func(context.Context, events.Target) (source.Sighting, error)
	// MayAct allows changes to clusters.
	MayAct bool
	// RequireNodeCheck adds that gate to every drain of a Kubernetes node that this engine opens.
	RequireNodeCheck bool
}

var errNodeCheckNeedsNode = wire.Usagef("--require-node-check needs a whole Kubernetes node, since only that has a list of its own")

var errObserveOnly = errors.New("this service only observes: use allclear wait, or start serve with --allow-drain")

func (e *Engine) resolve(ctx context.Context, target events.Target) (source.Adapter, source.Resolved, error) {
	if err := target.Validate(); err != nil {
		return nil, source.Resolved{}, wire.Usagef("%v", err)
	}
	adapter, err := e.Adapter(target.Kind.Orchestrator())
	if err != nil {
		return nil, source.Resolved{}, err
	}
	resolved, err := adapter.Resolve(ctx, target)
	return adapter, resolved, err
}

// adapterFor refuses credentials for another cluster than the drain's, where its target would look deleted.
func (e *Engine) adapterFor(ctx context.Context, opened events.Opened) (source.Adapter, error) {
	adapter, err := e.Adapter(opened.Target.Kind.Orchestrator())
	if err != nil {
		return nil, err
	}
	// Without an answer the addresses are compared, and the watcher reports the outage.
	if here, _ := Site(ctx, adapter); here.Same(opened.Site) {
		return adapter, nil
	}
	if resolved, err := adapter.Resolve(ctx, opened.Target); err == nil && resolved.UID == opened.UID {
		return adapter, nil
	}
	return nil, fmt.Errorf("drain %s belongs to another cluster than the one these credentials reach", opened.ID)
}

// Site returns which real cluster the adapter reaches. With an error, it holds the address alone.
func Site(ctx context.Context, adapter source.Adapter) (events.Site, error) {
	identity, err := adapter.Identity(ctx)
	return events.Site{Endpoint: adapter.Endpoint(), Identity: identity}, err
}

// Check implements wire.Service.
func (e *Engine) Check(ctx context.Context, request wire.Request) (wire.Forecast, error) {
	if request.Policy.RequireNodeCheck && request.Target.Kind != events.KindNode {
		return wire.Forecast{}, errNodeCheckNeedsNode
	}
	adapter, resolved, err := e.resolve(ctx, request.Target)
	if err != nil {
		return wire.Forecast{}, err
	}
	forecast, err := adapter.Forecast(ctx, resolved, e.effective(request))
	forecast.UID = resolved.UID
	return forecast, err
}

// effective applies the defaults that depend on the target: only nodes wait for volumes, or have a kubelet.
func (e *Engine) effective(request wire.Request) events.Policy {
	if e.RequireNodeCheck && request.Target.Kind == events.KindNode {
		request.Policy.RequireNodeCheck = true
	}
	if !request.Target.Kind.IsMachine() && !slices.Contains(request.Named, "wait-volumes") {
		request.Policy.SkipVolumes = true
	}
	return request.Policy
}

// Machines implements wire.Service.
func (e *Engine) Machines(ctx context.Context, request wire.Request) ([]wire.Machine, error) {
	adapter, err := e.Adapter(request.Target.Kind.Orchestrator())
	if err != nil {
		return nil, err
	}
	return adapter.Machines(ctx, request.Target)
}

// Restore implements wire.Service. It first cancels a drain that is open, which would otherwise go on
// evicting until its watcher saw the change.
func (e *Engine) Restore(ctx context.Context, request wire.Request) (wire.Receipt, error) {
	if !e.MayAct {
		return wire.Receipt{}, errObserveOnly
	}
	adapter, resolved, err := e.resolve(ctx, request.Target)
	if err != nil {
		return wire.Receipt{}, err
	}
	j, err := e.previous(ctx, events.Opened{Target: resolved.Target, UID: resolved.UID})
	if err != nil {
		return wire.Receipt{}, err
	}
	var receipt wire.Receipt
	if j != nil && j.Drain.Opened().Policy.Act && !j.Drain.State().Ended() {
		word := wire.Word{ID: j.Drain.Opened().ID, Cancel: &events.Statement{By: request.By, Reason: "restore"}}
		if receipt, err = e.Tell(ctx, word); err != nil && !errors.Is(err, errEnded) {
			return wire.Receipt{}, err
		}
	}
	var last events.TargetState
	if j != nil {
		last = j.Drain.Memory().Target
	}
	note, err := adapter.Restore(ctx, resolved, last.Receipt)
	receipt.Notes = append(receipt.Notes, note)
	return receipt, err
}

var errEnded = errors.New("has already ended")

// ErrNothingToAttest marks an attestation that would not count.
var ErrNothingToAttest = errors.New("waits on no unreachable node and no lost task, and an attestation counts only for those")

// Tell implements wire.Service.
func (e *Engine) Tell(ctx context.Context, word wire.Word) (wire.Receipt, error) {
	j, err := e.Current(ctx, word.ID)
	if err != nil {
		return wire.Receipt{}, err
	}
	if j.Drain.Opened().Cluster != e.Cluster {
		return wire.Receipt{}, fmt.Errorf("drain %s belongs to the cluster %q", word.ID, j.Drain.Opened().Cluster)
	}
	receipt, seen, tried := wire.Receipt{ID: word.ID}, len(j.Log), false
	err = j.Decide(ctx, func() ([]events.Event, error) {
		event, err := wordEvent(word, j)
		if tried && stored(j.Log[seen:], event) {
			return nil, nil // an earlier try was stored, though its answer was lost
		}
		if tried = true; word.Attest != nil {
			receipt.Notes = nil
			for _, name := range j.Drain.Attestable() {
				receipt.Notes = append(receipt.Notes, "attested that "+name+" is off")
			}
			for _, label := range j.Drain.AttestableWorkloads() {
				receipt.Notes = append(receipt.Notes, "attested that no process of "+label+" is left")
			}
		}
		return []events.Event{event}, err
	})
	if err != nil {
		return wire.Receipt{}, err
	}
	return receipt, e.project(ctx, j, seen)
}

func stored(log []events.Event, event events.Event) bool {
	for _, have := range log {
		if have.Type == event.Type && (have.Hook == nil || *have.Hook == *event.Hook) {
			return true
		}
	}
	return false
}

func wordEvent(word wire.Word, j *journal.Journal) (events.Event, error) {
	var event events.Event
	switch {
	case word.Hook != nil:
		return events.Event{Type: events.TypeHook, Hook: word.Hook}, nil
	case word.Cancel != nil:
		event = events.Event{Type: events.TypeCancel, Cancel: word.Cancel}
	case word.Attest != nil && word.Attest.Reason != "":
		event = events.Event{Type: events.TypeAttest, Attest: word.Attest}
	default:
		return event, wire.Usagef("the request holds no cancellation, hook, or attestation with a reason")
	}
	if state := j.Drain.State(); state.Ended() {
		return event, fmt.Errorf("drain %s %w: %s", word.ID, errEnded, state)
	}
	if word.Attest != nil && len(j.Drain.Attestable())+len(j.Drain.AttestableWorkloads()) == 0 {
		return event, fmt.Errorf("drain %s %w; a node that is off shows as unreachable within about a minute",
			word.ID, ErrNothingToAttest)
	}
	return event, nil
}

// Current loads a drain, and first ends it if its deadline passed while nothing ran it.
func (e *Engine) Current(ctx context.Context, id string) (*journal.Journal, error) {
	j, err := journal.Load(ctx, e.Store, id)
	if err != nil {
		return nil, err
	}
	deadline, seen := j.Drain.Opened().Deadline, len(j.Log)
	if j.Drain.State().Ended() || deadline.IsZero() || time.Now().Before(deadline) {
		return j, nil
	}
	err = j.Decide(ctx, func() ([]events.Event, error) { return []events.Event{{Type: events.TypeTick}}, nil })
	if err != nil {
		return nil, err
	}
	return j, e.project(ctx, j, seen)
}
