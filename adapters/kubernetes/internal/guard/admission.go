package guard

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	// maxReview is far more than an eviction needs. Its user's groups are the most of it.
	maxReview = 1 << 20
	// callTimeout is how long the API server waits for an answer, before it evicts.
	callTimeout = 5 * time.Second
	// answerWithin leaves a margin to that.
	answerWithin = 4 * time.Second
	// catchUpPatience is how long a request waits for the watch to show a closing that a read has found.
	catchUpPatience = time.Second
)

// admission is the webhook.
type admission struct {
	*Guard
	judge port.Judge
}

func (a admission) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !a.isFromAPIServer(r) {
		http.NotFound(w, r)
		return
	}
	var review admissionv1.AdmissionReview
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReview)).Decode(&review)
	if tooLarge := (*http.MaxBytesError)(nil); errors.As(err, &tooLarge) {
		http.Error(w, "an admission review is at most 1 MiB", http.StatusRequestEntityTooLarge)
		return
	}
	if err != nil || review.Request == nil {
		http.Error(w, "this is not an admission review", http.StatusBadRequest)
		return
	}
	a.reached.Store(true)
	ctx, cancel := context.WithTimeout(pace.Urgent(r.Context()), answerWithin)
	defer cancel()
	refusal := a.refusalOf(ctx, review.Request)
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: refusal == ""}
	review.Request = nil
	if refusal != "" {
		// Every tool retries a 429. With a time to retry after, client-go would do so silently, past the tool's own limit.
		review.Response.Result = &metav1.Status{Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Message: refusal}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // a caller that has gone needs no answer
}

// isFromAPIServer goes by the secret in the path, which only the webhook configuration holds.
func (a admission) isFromAPIServer(r *http.Request) bool {
	hook := a.hook.Load()
	return hook != nil && r.Method == http.MethodPost && subtle.ConstantTimeCompare([]byte(path.Base(r.URL.Path)), []byte(hook.secret)) == 1
}

// refusalOf lets pass whatever it cannot read or place.
func (a admission) refusalOf(ctx context.Context, request *admissionv1.AdmissionRequest) string {
	var eviction policyv1.Eviction
	if request.SubResource != "eviction" || json.Unmarshal(request.Object.Raw, &eviction) != nil || isDryRun(request, &eviction) {
		return ""
	}
	pod, current := a.Roster.locate(nameOf(request.Namespace, request.Name))
	if !current {
		pod = a.readPlace(ctx, request.Namespace, request.Name)
	}
	name := pod.nodeName()
	if name == "" || pod.exempt && !pod.ofGuard {
		return ""
	}
	// One yes to the guard's own pod ends the hold, so that is never given on a watch's word.
	mustRead := !a.Roster.node(name).closed && (pod.ofGuard || !current)
	if mustRead {
		closed, _ := a.readsAsClosed(ctx, name) // the guard fails open
		if closed && !a.awaitClosing(ctx, name) {
			return "allclear has yet to see that " + name + " is closed"
		}
	}
	node := a.Roster.node(name)
	if !node.closed || !node.guarded {
		return ""
	}
	return a.judge(ctx, port.EvictionRequest{
		Machine: name,
		Drain:   eviction.Annotations[pods.EvictedBy],
		Eviction: events.Eviction{
			UID: string(pod.uid), Workload: request.Namespace + "/" + request.Name,
			OfGuard: pod.ofGuard, By: request.UserInfo.Username, ClosedRev: node.closedRev,
		},
	})
}

// isDryRun looks in both places, since kubectl says so only in the eviction itself.
func isDryRun(request *admissionv1.AdmissionRequest, eviction *policyv1.Eviction) bool {
	inRequest := request.DryRun != nil && *request.DryRun
	return inRequest || eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0
}

// readPlace returns the zero place for a pod that cannot be read.
func (a admission) readPlace(ctx context.Context, namespace, name string) place {
	pod, _, _, _ := watching.GetOne(ctx, a.cluster.Pods(watching.Scope{Namespace: namespace, Name: name}))
	if pod == nil {
		return place{}
	}
	return placeOf(pod)
}

func (g *Guard) readsAsClosed(ctx context.Context, name string) (bool, error) {
	read, err := g.cluster.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	node := g.Roster.describe(read)
	return node.closed && node.guarded, nil
}

func (a admission) awaitClosing(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpPatience)
	defer cancel()
	for !a.Roster.node(name).closed || !a.Roster.isListed() {
		if !pace.Pause(ctx, 10*time.Millisecond) {
			return false
		}
	}
	return true
}
