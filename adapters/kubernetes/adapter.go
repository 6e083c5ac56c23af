// Package kubernetes watches and drains Kubernetes targets. It serves allclear's own commands;
// programs use package client. Its parts are the packages under internal.
package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/allclear-io/allclear/adapters/internal/ceiling"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/actions"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fleet"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubelet"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Adapter is one Kubernetes cluster.
type Adapter struct {
	// NodeConditions has Publish keep allclear's conditions on nodes.
	NodeConditions bool

	cluster  *watching.Cluster
	ceiling  *ceiling.Ceiling
	kubelets *kubelet.Client
	host     string
	caller   atomic.Pointer[string]
	// fleet is nil unless a service runs WatchMachines.
	fleet     atomic.Pointer[fleet.Cache]
	listeners []fleet.Listener

	mu       pace.Mutex
	identity []string
	// stage is the model of the cluster that one command's rehearsals share.
	stage atomic.Pointer[stage]
}

var _ port.Cluster = (*Adapter)(nil)

// New makes no request.
func New(config *rest.Config) (*Adapter, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = kubeapi.FieldManager
	config.WarningHandler = rest.NoWarnings{}
	// client-go's own limit is neither fair nor ordered.
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	limit := ceiling.New()
	paced := rest.CopyConfig(config)
	paced.Wrap(limit.Wrap)
	connections, err := rest.HTTPClientFor(paced)
	if err != nil {
		return nil, err
	}
	client, err := clientset.NewForConfigAndClient(paced, connections)
	if err != nil {
		return nil, err
	}
	cluster := watching.NewCluster(client, limit.Quiet)
	cluster.Slim, err = watching.SlimClient(paced, connections)
	if err != nil {
		return nil, err
	}
	return &Adapter{cluster: cluster, ceiling: limit, kubelets: kubelet.NewClient(client, config), host: config.Host}, nil
}

// LimitRequests sets the most that the API server is sent in a second. The number must be positive.
func (a *Adapter) LimitRequests(perSecond int) { a.ceiling.Limit(perSecond) }

// Endpoint implements port.Cluster.
func (a *Adapter) Endpoint() string { return wire.Digest(a.host) }

// Identity implements port.Cluster, with the UID of the namespace that every cluster keeps for life.
func (a *Adapter) Identity(ctx context.Context) ([]string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.identity != nil {
		return a.identity, nil
	}
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	namespace, err := a.cluster.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, kubeapi.Explain(err)
	}
	a.identity = []string{string(namespace.UID)}
	return a.identity, nil
}

// Caller implements port.Identified.
func (a *Adapter) Caller(ctx context.Context) string {
	if known := a.caller.Load(); known != nil {
		return *known
	}
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	review, err := a.cluster.Client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "" // Kubernetes has had this since 1.28
	}
	a.caller.Store(&review.Status.UserInfo.Username)
	return review.Status.UserInfo.Username
}

// Resolve implements port.Cluster.
func (a *Adapter) Resolve(ctx context.Context, target events.Target) (port.Resolved, error) {
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	kind, err := a.targetOf(port.Resolved{Target: target}, events.Policy{})
	if err != nil {
		return port.Resolved{}, err
	}
	resolved, err := kind.Identify(ctx)
	if apierrors.IsNotFound(err) {
		err = port.ErrNotFound
		if target.Namespace != "" {
			err = fmt.Errorf("%w in the namespace %s", err, target.Namespace)
		}
		return port.Resolved{}, fmt.Errorf("%s: %w", target, err)
	}
	if err != nil {
		return port.Resolved{}, kubeapi.Explain(err)
	}
	resolved.Seen = append(resolved.Seen, a.remembered(resolved)...)
	return resolved, nil
}

// remembered returns what a service's cache knows of the target, such as pods that vanished just before.
func (a *Adapter) remembered(resolved port.Resolved) (seen []events.Event) {
	if resolved.Target.Kind == events.KindNode {
		machine := a.machine(resolved.Target.Name)
		if machine.UID != resolved.UID {
			return nil
		}
		return machine.Seen
	}
	for _, w := range a.fleet.Load().Vanished(resolved.Target) {
		seen = append(seen, port.Workload(w))
	}
	return seen
}

// Gone implements port.Forgetful.
func (a *Adapter) Gone(ctx context.Context, resolved port.Resolved, unwatched []events.Workload) (fsm.Gone, error) {
	target, err := a.targetOf(resolved, events.Policy{})
	if err != nil {
		return fsm.Gone{}, err
	}
	gone, err := pods.Gone(ctx, a.cluster.Pods(target.Scope()), unwatched)
	if err != nil {
		return gone, kubeapi.Explain(err)
	}
	gone.Suspect = append(gone.Suspect, a.kubelets.Suspects(ctx, gone.Untold)...)
	return gone, nil
}

// Selection returns the target for the pods that match a selector, in a namespace or on a node.
// Two spellings of one selector give one target.
func Selection(namespace, node, selector string) (events.Target, error) {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return events.Target{}, fmt.Errorf("selector %q: %w", selector, err)
	}
	target := events.Target{Kind: events.KindPods, Namespace: namespace, Node: node, Selector: parsed.String()}
	target.Name = wire.Digest(node, target.Selector)[:12]
	return target, target.Validate()
}

// targetOf returns the target of a drain that has yet to begin.
func (a *Adapter) targetOf(resolved port.Resolved, policy events.Policy) (targets.Target, error) {
	opened := events.Opened{Target: resolved.Target, UID: resolved.UID, Terms: events.Terms{Policy: policy}}
	return targets.New(a.cluster, a.Endpoint(), fsm.Memory{Opened: opened})
}

// Attach implements port.Cluster.
func (a *Adapter) Attach(memory fsm.Memory, sink port.Sink) (port.Observer, port.Actor, error) {
	target, err := targets.New(a.cluster, a.Endpoint(), memory)
	if err != nil {
		return nil, nil, err
	}
	a.reportUnlogged(memory, sink)
	o := newObserver(a, target, memory, sink)
	actor := actions.New(a.cluster, target, o, o.tracker, memory.Opened, sink)
	o.changed = actor.Wake
	return o, actor, nil
}

// reportUnlogged adds the pods that only this service saw go. A command that shares the store may have opened the drain without them.
func (a *Adapter) reportUnlogged(memory fsm.Memory, sink port.Sink) {
	opened := memory.Opened
	if opened.Target.Kind != events.KindNode {
		return
	}
	machine := a.fleet.Load().Machine(opened.Target.Name)
	if machine.UID != opened.UID {
		return
	}
	for _, seen := range machine.Seen {
		w := seen.Workload
		if w == nil || !fsm.Unaccounted(*w) {
			continue
		}
		logged := slices.ContainsFunc(memory.Workloads, func(known events.Workload) bool { return known.UID == w.UID })
		if !logged {
			sink(port.Workload(*w))
		}
	}
}
