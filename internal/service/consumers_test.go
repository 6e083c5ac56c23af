package service

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"sigs.k8s.io/yaml"

	"github.com/allclear-io/allclear/events"
)

func TestWebhooksAreSignedRetriedAndIndependent(t *testing.T) {
	secret := "whsec_" + strings.Repeat("dGVzdA", 6)
	verifier, err := standardwebhooks.NewWebhook(secret)
	must(t, err)
	dead := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	t.Cleanup(dead.Close)
	var tries atomic.Int32
	var received atomic.Pointer[cloudEvent]
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event cloudEvent
		body, _ := io.ReadAll(r.Body)
		if tries.Add(1) == 1 || verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &event) != nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		received.Store(&event)
	}))
	t.Cleanup(flaky.Close)
	webhooks, err := NewWebhooks([]string{dead.URL, flaky.URL}, secret)
	must(t, err)

	f := start(t, &Service{Webhooks: webhooks})
	verdict := f.wait(t, f.as(t, ""), "n")
	await(t, "the webhook", func() bool { return received.Load() != nil })
	if event := received.Load(); event.Type != "io.allclear.drain.complete" || !strings.Contains(string(event.Data), verdict.ID) {
		t.Fatalf("got %+v", event)
	}
}

func TestEveryRouteInTheOpenAPIFileAnswers(t *testing.T) {
	f := start(t, &Service{})
	stream, err := http.Get(f.httpURL + "/v1/events")
	must(t, err)
	defer stream.Body.Close()
	verdict := f.wait(t, f.as(t, ""), "n")
	lines := bufio.NewScanner(stream.Body)
	for !strings.Contains(lines.Text(), verdict.Subject) {
		if !lines.Scan() {
			t.Fatal("the event stream ended")
		}
	}

	var spec struct{ Paths map[string]json.RawMessage }
	_, text := f.get(t, "/openapi.yaml", "")
	must(t, yaml.Unmarshal([]byte(text), &spec))
	delete(spec.Paths, "/v1/events")
	for path := range spec.Paths {
		status, body := f.get(t, strings.Replace(path, "{id}", verdict.ID, 1), "")
		if status != http.StatusOK || strings.HasPrefix(path, "/v1/drains") && !strings.Contains(body, verdict.ID) {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
	_, exported := f.get(t, "/v1/drains/"+verdict.ID+"/log", "")
	_, err = events.ReadLog(strings.NewReader(exported))
	if status, _ := f.get(t, "/v1/drains/%3E", ""); err != nil || status != http.StatusNotFound || len(spec.Paths) < 7 {
		t.Errorf("the log: %v; a wildcard: %d; %d paths", err, status, len(spec.Paths))
	}
}

func TestMetrics(t *testing.T) {
	f := start(t, &Service{})
	caller := f.as(t, "")
	f.wait(t, caller, "n")
	_, err := caller.Open(t.Context(), node("down"))
	must(t, err)
	for _, want := range []string{
		`allclear_drains_ended_total{cluster="default",state="complete"} 1`,
		`allclear_open_drains{cluster="default",state="waiting"} 1`,
		`allclear_blockers{cluster="default",reason="NodeUnreachable"} 1`,
		`allclear_projector_lag_seconds{cluster="default",projector="status"} 0` + "\n",
	} {
		await(t, want, func() bool { _, body := f.get(t, "/metrics", ""); return strings.Contains(body, want) })
	}
}
