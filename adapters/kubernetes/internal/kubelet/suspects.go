package kubelet

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/events"
)

// glanceTimeout is short, since a drain has yet to open.
const glanceTimeout = 2 * time.Second

// Suspects returns the pods that may have outlived their records: those that their kubelet still lists, and
// those whose kubelet gives no list. One that cannot be asked at all says nothing of its health.
func (k *Client) Suspects(ctx context.Context, recordless []events.Workload) (suspects []events.Workload) {
	var mu sync.Mutex
	onEachHost(recordless, func(host string, own []events.Workload) {
		found := k.suspectsOn(ctx, host, own)
		mu.Lock()
		defer mu.Unlock()
		suspects = append(suspects, found...)
	})
	return suspects
}

func (k *Client) suspectsOn(ctx context.Context, node string, recordless []events.Workload) []events.Workload {
	running, err := k.pods(ctx, node, runningPodsPath, glanceTimeout)
	if err == nil {
		return slices.DeleteFunc(recordless, func(w events.Workload) bool {
			return !slices.ContainsFunc(running, func(pod corev1.Pod) bool { return string(pod.UID) == w.UID })
		})
	}
	if cannotBeAsked(err) {
		return nil
	}
	return recordless
}

// cannotBeAsked reports whether the node is gone, or these credentials would get no list from a healthy kubelet either.
func cannotBeAsked(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	refused := errors.Is(err, answerError(http.StatusUnauthorized)) || errors.Is(err, answerError(http.StatusForbidden))
	return untrusted || refused || apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
}
