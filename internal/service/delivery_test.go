package service

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/projectors"
)

func startWithWebhook(t *testing.T, answer func(http.ResponseWriter, cloudEvent)) fixture {
	t.Helper()
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event cloudEvent
		if json.NewDecoder(r.Body).Decode(&event) == nil {
			answer(w, event)
		}
	}))
	t.Cleanup(endpoint.Close)
	webhooks, err := NewWebhooks([]string{endpoint.URL + "/token"}, "whsec_"+strings.Repeat("dGVzdA", 6))
	must(t, err)
	return start(t, &Service{Webhooks: webhooks})
}

func (f fixture) awaitMetric(t *testing.T, name, value string) {
	t.Helper()
	await(t, name+" to be "+value, func() bool {
		_, text := f.get(t, "/metrics", "")
		for line := range strings.Lines(text) {
			if strings.HasPrefix(line, name+"{") && strings.HasSuffix(line, " "+value+"\n") && !strings.Contains(line, "token") {
				return true
			}
		}
		return false
	})
}

func TestOutcomesThatAreAlwaysRefusedHoldUpNoOther(t *testing.T) {
	t.Parallel()
	var accepted atomic.Pointer[cloudEvent]
	f := startWithWebhook(t, func(w http.ResponseWriter, event cloudEvent) {
		if event.ID == "" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		accepted.Store(&event)
	})
	for i := range 1001 {
		_, err := f.Conn.Request(fmt.Sprint("drain.failed.default.node.", i), []byte("{}"), time.Minute)
		must(t, err)
	}
	headers, err := f.Conn.SubscribeSync(allClears)
	must(t, err)
	verdict := f.wait(t, f.as(t, ""), "a b")
	await(t, "the later outcome", func() bool { return accepted.Load() != nil })
	f.awaitMetric(t, "allclear_webhook_backlog", "1001")

	msg, err := headers.NextMsg(time.Minute)
	must(t, err)
	if got := msg.Header; got.Get("ce-subject") != "drain.complete.default.node.a%2520b" || got.Get("ce-datacontenttype") != "application/json" ||
		accepted.Load().Subject != verdict.Subject {
		t.Fatalf("the headers are %v, and the webhook's subject %s", got, accepted.Load().Subject)
	}
}

func TestADeletedConsumerLosesNoOutcome(t *testing.T) {
	t.Parallel()
	var got sync.Map
	f := startWithWebhook(t, func(_ http.ResponseWriter, event cloudEvent) { got.Store(event.Subject, true) })
	js, err := natsjs.New(f.Conn)
	must(t, err)
	must(t, js.DeleteConsumer(t.Context(), events.OutcomeStream, f.deliveries[0].name))
	verdict := f.wait(t, f.as(t, ""), "n")
	await(t, "the outcome", func() bool { _, arrived := got.Load(verdict.Subject); return arrived })
}

func TestRetryAfterAndGone(t *testing.T) {
	t.Parallel()
	arrivals := make(chan time.Time, 10)
	f := startWithWebhook(t, func(w http.ResponseWriter, _ cloudEvent) {
		if arrivals <- time.Now(); len(arrivals) == 1 {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		} else {
			w.WriteHeader(http.StatusGone)
		}
	})
	f.wait(t, f.as(t, ""), "first")
	f.wait(t, f.as(t, ""), "second")
	f.awaitMetric(t, "allclear_webhook_gone", "1")
	f.awaitMetric(t, "allclear_webhook_failures_total", "2")
	f.awaitMetric(t, "allclear_webhook_backlog", "2")
	if first, second := <-arrivals, <-arrivals; second.Sub(first) < 2*time.Second {
		t.Fatalf("it was asked again after %s", second.Sub(first))
	}
}

func TestALostLogShowsInTheMetrics(t *testing.T) {
	t.Parallel()
	f := start(t, &Service{})
	f.awaitMetric(t, "allclear_store_faults", "0")
	verdict := f.wait(t, f.as(t, ""), "n")
	js, err := f.Conn.JetStream()
	must(t, err)
	must(t, js.PurgeStream("ALLCLEAR_LOG", &nats.StreamPurgeRequest{Subject: "allclear.log." + verdict.ID}))
	f.recheck.Raise()
	f.awaitMetric(t, "allclear_store_faults", "1")
}

func TestAlertsAndOutcomesGoToTheirOwnWebhooks(t *testing.T) {
	t.Parallel()
	endpoint := func() (Webhooks, chan string) {
		bodies := make(chan string, 10)
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			var event cloudEvent
			if json.NewDecoder(r.Body).Decode(&event) == nil {
				bodies <- string(event.Data)
			}
		}))
		t.Cleanup(server.Close)
		webhooks, err := NewWebhooks([]string{server.URL}, "whsec_"+strings.Repeat("dGVzdA", 6))
		must(t, err)
		return webhooks, bodies
	}
	forOutcomes, outcomes := endpoint()
	forAlerts, alerts := endpoint()
	f := start(t, &Service{Webhooks: forOutcomes, AlertWebhooks: forAlerts})
	for _, message := range [][2]string{{"alert.stuck", `"first"`}, {"drain.failed", `"outcome"`}, {"alert.stuck", `"second"`}} {
		_, err := f.Conn.Request(message[0]+".default.node.n", []byte(message[1]), time.Minute)
		must(t, err)
	}
	await(t, "the deliveries", func() bool { return len(outcomes) >= 1 && len(alerts) >= 2 })
	if got := <-outcomes + <-alerts + <-alerts; got != `"outcome""first""second"` {
		t.Fatalf("the webhooks got %s", got)
	}
}

func TestRetriesThatHangHoldUpNoNewOutcome(t *testing.T) {
	t.Parallel()
	var tries sync.Map
	var hanging, accepted atomic.Int64
	f := startWithWebhook(t, func(w http.ResponseWriter, event cloudEvent) {
		_, isRetry := tries.LoadOrStore(event.ID, true)
		switch {
		case strings.HasSuffix(event.Subject, "new"):
			accepted.Store(hanging.Load())
		case isRetry:
			hanging.Add(1)
			<-t.Context().Done()
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	for _, name := range []string{"a", "b", "c", "d"} {
		f.wait(t, f.as(t, ""), name)
	}
	await(t, "a retry", func() bool { return hanging.Load() > 0 })
	f.wait(t, f.as(t, ""), "new")
	await(t, "the new outcome", func() bool { return accepted.Load() > 0 })
	if waitedFor := accepted.Load(); waitedFor == 4 {
		t.Fatal("the new outcome waited for every retry")
	}
}

func TestAnAlertWebhooksLastWordIsTheTrueOne(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	var last atomic.Pointer[cloudEvent]
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event cloudEvent
		if calls.Add(1) == 1 || json.NewDecoder(r.Body).Decode(&event) != nil || strings.Contains(r.Header.Get("webhook-id"), ".") {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		last.Store(&event)
	}))
	t.Cleanup(endpoint.Close)
	webhooks, err := NewWebhooks([]string{endpoint.URL}, "whsec_"+strings.Repeat("dGVzdA", 6))
	must(t, err)
	f := start(t, &Service{AlertWebhooks: webhooks})
	var sequence uint64
	for _, state := range []projectors.AlertState{projectors.Stuck, projectors.Cleared} {
		alert, err := projectors.AnnounceAlert(projectors.Alert{State: state, Cluster: "default", Target: node("n.example.test").Target, At: time.Now()})
		must(t, cmp.Or(err, f.Store.PutAlert(t.Context(), alert, sequence)))
		sequence++
	}
	await(t, "an alert", func() bool { return last.Load() != nil })
	f.awaitMetric(t, "allclear_webhook_backlog", "0")
	if got := last.Load().Type; got != "io.allclear.alert.cleared" {
		t.Fatalf("the last word was %s", got)
	}
}

func TestAWatchThatHasLostItsPositionSaysSo(t *testing.T) {
	t.Parallel()
	f := start(t, &Service{})
	js, err := natsjs.New(f.Conn)
	must(t, err)
	lose := func() { must(t, js.DeleteConsumer(t.Context(), events.OutcomeStream, "power")) }
	err = remote.WatchOutcomes(t.Context(), f.as(t, "").Conn, "power", lose, func([]byte) error { return nil })
	if err == nil || !strings.Contains(err.Error(), "lost this watch's position") {
		t.Fatalf("got %v", err)
	}
}

func TestWorkOnTheStoreNamesTheRightThatItNeeds(t *testing.T) {
	t.Parallel()
	f := start(t, withUsers())
	must(t, remote.RequireWrite(f.as(t, "write").Conn))
	if err := remote.RequireWrite(f.as(t, "request").Conn); err == nil || !strings.Contains(err.Error(), "the right write") {
		t.Fatalf("got %v", err)
	}
}
