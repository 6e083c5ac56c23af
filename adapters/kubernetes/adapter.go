// Package kubernetes watches and drains Kubernetes targets. It serves allclear's own commands;
// programs use package client.
package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/digest"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
)

const (
	// fieldManager is how the API server remembers which changes were allclear's.
	fieldManager = "allclear"
	// contactTimeout bounds small reads, so that a server that is not there is reported within seconds.
	contactTimeout = 5 * time.Second
	requestTimeout = 30 * time.Second
)

// Adapter is one Kubernetes cluster.
type Adapter struct {
	// NodeConditions has a survey keep AllclearDrained on nodes, and Drained and DrainInProgress unless another tool does.
	NodeConditions bool

	survey atomic.Pointer[survey]
	client clientset.Interface
	host   string
	// direct reaches kubelets without the API server.
	direct  func() (*http.Client, error)
	budgets budgetCaches
	pulse   pulse

	mu       pace.Mutex
	identity []string
}

// New makes no request.
func New(config *rest.Config) (*Adapter, error) {
	config = rest.CopyConfig(config)
	config.UserAgent, config.WarningHandler = fieldManager, rest.NoWarnings{}
	// The server's own throttling sets the pace. A limit here would only make drains slower.
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	client, err := clientset.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Adapter{client: client, host: config.Host, direct: sync.OnceValues(func() (*http.Client, error) { return directClient(config) })}, nil
}

// Endpoint implements port.Cluster.
func (a *Adapter) Endpoint() string { return digest.Of(a.host) }

// Identity implements port.Cluster, with the UID of the namespace that every cluster keeps for life.
func (a *Adapter) Identity(ctx context.Context) ([]string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.identity != nil {
		return a.identity, nil
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	namespace, err := a.client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, explain(err)
	}
	a.identity = []string{string(namespace.UID)}
	return a.identity, nil
}

// Resolve implements port.Cluster.
func (a *Adapter) Resolve(ctx context.Context, target events.Target) (port.Resolved, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	scope, err := a.scopeOf(port.Resolved{Target: target}, events.Policy{})
	if err != nil {
		return port.Resolved{}, err
	}
	resolved, err := scope.identify(ctx)
	if apierrors.IsNotFound(err) {
		if err = port.ErrNotFound; target.Namespace != "" {
			err = fmt.Errorf("%w in the namespace %s", err, target.Namespace)
		}
		return port.Resolved{}, fmt.Errorf("%s: %w", target, err)
	}
	if target.Kind == events.KindNode && err == nil {
		// A service's survey may remember pods that vanished just before.
		if sighting, _ := a.Sight(ctx, target.Name); sighting.UID == resolved.UID {
			resolved.Seen = sighting.Seen
		}
	}
	return resolved, explain(err)
}

// Halt implements port.Cluster. Evictions end with their watcher, so there is nothing to stop.
func (a *Adapter) Halt(context.Context, events.Opened) error { return nil }

// Restore implements port.Cluster.
func (a *Adapter) Restore(ctx context.Context, target port.Resolved, _ string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	scope, err := a.scopeOf(target, events.Policy{})
	if err != nil {
		return "", err
	}
	note, err := scope.restore(ctx)
	return note, explain(err)
}

// Selection returns the target for the pods that match a selector, in a namespace or on a node.
// Two spellings of one selector give one target.
func Selection(namespace, node, selector string) (events.Target, error) {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return events.Target{}, fmt.Errorf("selector %q: %w", selector, err)
	}
	target := events.Target{Kind: events.KindPods, Namespace: namespace, Node: node, Selector: parsed.String()}
	target.Name = digest.Of(node, target.Selector)[:12]
	return target, target.Validate()
}

// explain says that the server could not be reached, without the request's long URL.
func explain(err error) error {
	if failure := (*url.Error)(nil); errors.As(err, &failure) {
		address, _ := url.Parse(failure.URL)
		if address == nil {
			address = &url.URL{}
		}
		return fmt.Errorf("cannot reach the Kubernetes API server at %s: %w", address.Host, failure.Err)
	}
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the Kubernetes API server refused the credentials: %w", err)
	}
	return err
}

// revision reads a resource version. Those of one resource type are ordered integers.
func revision(resourceVersion string) uint64 {
	rev, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return rev
}
