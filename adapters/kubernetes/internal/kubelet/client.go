// Package kubelet hears from nodes themselves: their kubelets' lists, and their heartbeats.
package kubelet

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// The kubelet's lists. The first asks the container runtime, and the second is the kubelet's own memory.
const (
	runningPodsPath = "runningpods/"
	knownPodsPath   = "pods"
)

const (
	// routeLife is how long a right, and a kubelet's address, are taken to last.
	routeLife       = 10 * time.Second
	maxKubeletBytes = 64 << 20
)

// Client asks kubelets through the API server, or directly where the credentials allow only that.
type Client struct {
	client clientset.Interface
	direct func() (*http.Client, error)

	mu     sync.Mutex
	routes map[string]directRoute // by node
}

// directRoute has no address if the credentials may not use it.
type directRoute struct {
	address string
	until   time.Time
}

// NewClient makes no request.
func NewClient(client clientset.Interface, config *rest.Config) *Client {
	return &Client{client: client, routes: map[string]directRoute{}, direct: sync.OnceValues(func() (*http.Client, error) { return directClient(config) })}
}

// directClient carries the cluster's credentials, so it always verifies the kubelet's certificate,
// even if the kubeconfig skips that for the API server, and follows no redirect.
func directClient(config *rest.Config) (*http.Client, error) {
	config = rest.CopyConfig(config)
	config.Insecure = false
	config.ServerName = ""
	transport, err := rest.TransportFor(config)
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}, err
}

// get fails as forbidden only if the credentials have neither way to ask.
func (k *Client) get(ctx context.Context, node, path string, timeout time.Duration) ([]byte, error) {
	ctx, cancel := pace.Within(ctx, timeout)
	defer cancel()
	body, err := k.client.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").
		Suffix(path).SetHeader("Accept", "application/json, text/plain").MaxRetries(0).DoRaw(ctx)
	if !apierrors.IsForbidden(err) {
		return body, err
	}
	address, routeErr := k.route(ctx, node)
	if routeErr != nil {
		return nil, routeErr
	}
	if address == "" {
		return nil, err
	}
	return k.askDirectly(ctx, address, path)
}

func (k *Client) pods(ctx context.Context, node, path string, timeout time.Duration) ([]corev1.Pod, error) {
	body, err := k.get(ctx, node, path, timeout)
	if err != nil {
		return nil, err
	}
	var list corev1.PodList
	if err := json.Unmarshal(body, &list); err != nil || list.Kind != "PodList" { // some other JSON must not read as an empty node
		return nil, errors.New("the kubelet's answer is not a list of pods")
	}
	// A kubelet's list has no owners, so the guard's pod is known by its name.
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Name == pods.RunningGuard(node) }), nil
}

func (k *Client) route(ctx context.Context, name string) (string, error) {
	k.mu.Lock()
	route := k.routes[name]
	k.mu.Unlock()
	if time.Now().Before(route.until) {
		return route.address, nil
	}
	lacking, err := kubeapi.Missing(ctx, k.client, []kubeapi.Right{{Verb: "get", Resource: "nodes/pods", Name: name}})
	if err != nil {
		return "", err
	}
	route = directRoute{until: time.Now().Add(routeLife)}
	if len(lacking) == 0 {
		node, err := k.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		route.address = kubeletAddress(node)
		if route.address == "" {
			return "", errors.New("the node has no address")
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.routes, func(_ string, old directRoute) bool { return time.Now().After(old.until) })
	k.routes[name] = route
	return route.address, nil
}

func kubeletAddress(node *corev1.Node) string {
	addresses := node.Status.Addresses
	if len(addresses) == 0 {
		return ""
	}
	internal := slices.IndexFunc(addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP })
	return net.JoinHostPort(addresses[max(internal, 0)].Address, strconv.Itoa(int(node.Status.DaemonEndpoints.KubeletEndpoint.Port)))
}

func (k *Client) askDirectly(ctx context.Context, address, path string) ([]byte, error) {
	client, err := k.direct()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, (&url.URL{Scheme: "https", Host: address, Path: path}).String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, answerError(response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxKubeletBytes))
}

// answerError is the status of a kubelet that was asked directly.
type answerError int

func (e answerError) Error() string {
	return fmt.Sprintf("the kubelet answered %d %s", int(e), http.StatusText(int(e)))
}

// whyUnanswered describes a kubelet's silence the same at each try, so that the log holds it once.
func whyUnanswered(err error) string {
	var certificate *tls.CertificateVerificationError
	var network *net.OpError
	switch {
	case apierrors.IsForbidden(err):
		return "its kubelet cannot be asked without the right to get nodes/pods or nodes/proxy"
	case errors.As(err, &certificate):
		return "its kubelet's certificate is not one that the cluster's authority signed for its address"
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, &network), errors.As(err, new(*apierrors.StatusError)):
		return "its kubelet does not answer"
	}
	return err.Error()
}
