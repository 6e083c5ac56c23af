package actions

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
)

// server stands in for the API server. It needs no socket, so it works in a synctest bubble.
type server struct {
	mu     sync.Mutex
	writes []write
	// refusal, if set, is the answer to every write.
	refusal *apierrors.StatusError
	// budget, if set, covers every pod.
	budget      *policyv1.PodDisruptionBudget
	budgetWatch *io.PipeWriter
}

type write struct {
	method, path, query string
	body                []byte
	at                  time.Time
}

func (w write) eviction(t *testing.T) *metav1.DeleteOptions {
	t.Helper()
	var eviction policyv1.Eviction
	if err := json.Unmarshal(w.body, &eviction); err != nil || !strings.HasSuffix(w.path, "/eviction") {
		t.Fatalf("%s %s is no eviction: error %v", w.method, w.path, err)
	}
	return eviction.DeleteOptions
}

func (s *server) cluster(t *testing.T) *watching.Cluster {
	client, err := clientset.NewForConfig(&rest.Config{
		Host: "http://127.0.0.1", Transport: s, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON},
	})
	if err != nil {
		t.Fatal(err)
	}
	return watching.NewCluster(client, func() time.Duration { return 0 })
}

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if request.URL.Query().Has("watch") {
		reader, writer := io.Pipe()
		context.AfterFunc(request.Context(), func() { writer.Close() })
		s.budgetWatch = writer
		return answer(http.StatusOK, reader), nil
	}
	if request.Method == http.MethodGet {
		list := policyv1.PodDisruptionBudgetList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
		if s.budget != nil {
			list.Items = append(list.Items, *s.budget)
		}
		return answer(http.StatusOK, encoded(list)), nil
	}
	defer request.Body.Close()
	body, err := io.ReadAll(request.Body)
	s.writes = append(s.writes, write{request.Method, request.URL.Path, request.URL.RawQuery, body, time.Now()})
	if s.refusal == nil {
		return answer(http.StatusOK, encoded(struct{}{})), err
	}
	status := s.refusal.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return answer(int(status.Code), encoded(status)), err
}

func encoded[T any](value T) io.Reader {
	body, _ := json.Marshal(value) // the API's types always encode
	return bytes.NewReader(body)
}

func answer(code int, body io.Reader) *http.Response {
	closer, closes := body.(io.ReadCloser)
	if !closes {
		closer = io.NopCloser(body)
	}
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: closer}
}

func (s *server) written() []write {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

// spentBudget returns a server on which one refuses every eviction.
func spentBudget() *server {
	refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 10)
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "the budget needs 2 healthy pods"}}
	return &server{refusal: refusal, budget: &policyv1.PodDisruptionBudget{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"},
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", ResourceVersion: "1"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
		Status:     policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 1, DesiredHealthy: 2, ExpectedPods: 1},
	}}
}

// relaxBudget has it allow evictions, and tells its watch.
func (s *server) relaxBudget(t *testing.T) {
	s.mu.Lock()
	s.refusal = nil
	s.budget.ResourceVersion = "2"
	s.budget.Status.DisruptionsAllowed = 1
	event := encoded(metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Object: s.budget}})
	stream := s.budgetWatch
	s.mu.Unlock()
	if _, err := io.Copy(stream, event); err != nil {
		t.Fatal(err)
	}
}
