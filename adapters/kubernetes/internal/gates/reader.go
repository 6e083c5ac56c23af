// Package gates gathers the facts that the volume and replacement gates are decided by. It reads them
// consistently for a final read, and follows watches while a gate holds.
//
// Drains share a list of volume attachments, but only one that began after they asked. They share the watched
// caches too, and a final read is made again only once those pass the gate.
package gates

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// lookupLife is how long a claim, a volume or a replica count is remembered while nothing around it changes.
const lookupLife = 2 * time.Minute

// Reader gathers one drain's gate facts.
type Reader struct {
	cluster *watching.Cluster
	tracker *pods.Tracker
	rules   pods.Rules
	scope   watching.Scope
	target  targets.Observed
	// node is set for the drain of a whole node.
	node string
	// resumed is set if an earlier process saw pods, whose claims may have been replaced since.
	resumed   bool
	startedAt time.Time
	// sawOpen is set once the drain itself has been told to close the target.
	sawOpen atomic.Bool

	gated   atomic.Bool
	changed pace.Signal

	mu pace.Mutex
	// bound holds the volume of each claim in scope, by "namespace/name". An ephemeral claim goes with its pod, so it is read early.
	bound map[string]string
	// displaced is nil until findDisplaced has run.
	displaced map[string]replicaGroup
	// The rest is read again by each consistent read.
	claims   map[string]string
	volumes  map[string]*corev1.PersistentVolume
	replicas map[replicasKey]*int
}

// NewReader carries on from what the log holds.
func NewReader(cluster *watching.Cluster, memory fsm.Memory, observed targets.Target, tracker *pods.Tracker) *Reader {
	target := memory.Opened.Target
	r := &Reader{
		cluster: cluster, tracker: tracker, rules: pods.RulesFor(target, memory.Opened.Policy), scope: observed.Scope(), target: observed,
		resumed: len(memory.Workloads) > 0, startedAt: memory.StartedAt, changed: pace.NewSignal(), bound: map[string]string{},
	}
	r.forget()
	if target.Kind == events.KindNode {
		r.node = target.Name
	}
	return r
}

func (r *Reader) forget() {
	r.claims = map[string]string{}
	r.volumes = map[string]*corev1.PersistentVolume{}
	r.replicas = map[replicasKey]*int{}
}

// sources are where the facts come from: consistent lists, or caches.
type sources struct {
	pods        func(watching.Scope) ([]*corev1.Pod, error)
	nodes       func(watching.Scope) ([]*corev1.Node, error)
	attachments func(watching.Scope) ([]*storagev1.VolumeAttachment, error)
}

func listing[T watching.Object](ctx context.Context, caches *watching.Caches[T]) func(watching.Scope) ([]T, error) {
	return func(scope watching.Scope) ([]T, error) {
		items, _, err := caches.Lister(scope).All(ctx)
		return items, err
	}
}

func (r *Reader) consistently(ctx context.Context) sources {
	attachments := func(watching.Scope) ([]*storagev1.VolumeAttachment, error) { return r.cluster.Attachments.All(ctx) }
	return sources{listing(ctx, &r.cluster.PodCaches), listing(ctx, &r.cluster.NodeCaches), attachments}
}

// Prepare notes what evicting the pods would destroy: their claims' volumes, and their owners' sizes.
// If it cannot, the gates find out later what they can, and report any fault.
func (r *Reader) Prepare(ctx context.Context) {
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.rules.SkipVolumes {
		_ = r.bind(ctx, r.tracker.InScope())
	}
	if r.rules.WaitReplacements {
		groups, _ := r.replicaGroups(r.consistently(ctx))
		for _, group := range groups {
			r.tracker.Count(group.drained, group.size())
		}
	}
}

// Read returns the facts from consistent reads.
func (r *Reader) Read(ctx context.Context) (events.Gates, error) {
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	return r.read(ctx, r.consistently(ctx), true)
}

func (r *Reader) read(ctx context.Context, from sources, afresh bool) (gates events.Gates, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if afresh {
		r.forget()
	}
	if !r.rules.SkipVolumes {
		gates.Volumes, err = r.volumeFacts(ctx, from)
	}
	if apierrors.IsForbidden(err) {
		gates.Volumes = []events.Volume{{State: events.VolumeUnknown, Fault: err.Error()}}
		err = nil
	}
	if err != nil || !r.rules.WaitReplacements {
		return gates, err
	}
	if r.node != "" && r.displaced == nil {
		if err := r.findDisplaced(ctx); err != nil {
			return gates, err
		}
	}
	gates.Owners, err = r.ownerFacts(ctx, from)
	return gates, err
}

// Steer says whether a gate holds the drain.
func (r *Reader) Steer(work fsm.Work) {
	if work.Close {
		r.sawOpen.Store(true)
	}
	if r.gated.Swap(work.Gated) != work.Gated {
		r.changed.Raise()
	}
}

// Follow reports the facts at each change while a gate holds the drain, from caches that all drains share.
func (r *Reader) Follow(ctx context.Context, sink port.Sink) {
	podView := r.cluster.PodCaches.View(func(*corev1.Pod, bool) { r.changed.Raise() })
	nodeView := r.cluster.NodeCaches.View(func(*corev1.Node, bool) { r.changed.Raise() })
	attachmentView := r.cluster.AttachmentCaches.View(func(a *storagev1.VolumeAttachment, listed bool) {
		if listed || r.node == "" || a.Spec.NodeName == r.node {
			r.changed.Raise()
		}
	})
	defer podView.Close()
	defer nodeView.Close()
	defer attachmentView.Close()
	cached := sources{podView.List, nodeView.List, attachmentView.List}
	rest := lookupLife
	lookedUpAt := time.Now()
	for r.changed.Await(ctx, rest) {
		rest = lookupLife
		if !r.gated.Load() {
			continue
		}
		began := time.Now()
		afresh := began.Sub(lookedUpAt) >= lookupLife
		if afresh {
			lookedUpAt = began
		}
		patience, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
		gates, err := r.read(patience, cached, afresh)
		cancel()
		if err == nil {
			sink(port.Gates(gates))
		}
		// No watch says when a lookup that failed would work.
		if err != nil || slices.ContainsFunc(gates.Volumes, func(v events.Volume) bool { return v.State == events.VolumeUnknown }) {
			rest = 5 * time.Second
		}
		pace.Yield(ctx, began)
	}
}
