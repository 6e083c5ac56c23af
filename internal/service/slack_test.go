package service

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/projectors"
)

func (f fixture) publish(t *testing.T, announcement projectors.Announcement, err error) {
	t.Helper()
	must(t, err)
	_, err = f.Conn.Request(announcement.Subject, announcement.Body, time.Minute)
	must(t, err)
}

func TestSlackIsToldWhatNeedsAPerson(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var texts []string
	var calls []time.Time
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, time.Now())
		var message slackMessage
		if len(calls) == 1 || json.NewDecoder(r.Body).Decode(&message) != nil {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		texts = append(texts, message.Text)
	}))
	t.Cleanup(endpoint.Close)
	slack, err := NewSlack(endpoint.URL + "/token")
	must(t, err)
	f := start(t, &Service{Slack: slack})

	f.wait(t, f.as(t, ""), "routine")
	hostile := "<!channel> @here <https://example.test|click> " + strings.Repeat("&", 9000)
	stuck, err := projectors.AnnounceAlert(projectors.Alert{
		State: projectors.Stuck, Cluster: "default", Target: node("n1").Target, Drain: "d1",
		Blockers: []events.Blocker{{Reason: events.ReasonDisruptionBudget, Workload: "shop/db-0", Message: hostile}},
	})
	f.publish(t, stuck, err)
	ended, err := projectors.AnnounceRoll(projectors.RollStatus{ID: "r1", Cluster: "default", State: events.RollComplete}, 1)
	f.publish(t, ended, err)
	hurt, err := json.Marshal(events.Verdict{State: events.Complete, Target: node("n2").Target, Harm: []events.Harm{{Kind: events.HarmKilled, Workload: "shop/worker"}}})
	f.publish(t, projectors.Announcement{Subject: "drain.complete.default.node.n2", Body: hurt}, err)
	await(t, "three messages", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(texts) >= 3
	})

	all := strings.Join(texts, "\n")
	for _, want := range []string{"node/n1", "shop/db-0", "Way out: Make more replicas", "roll r1", "shop/worker", "grace period"} {
		if !strings.Contains(all, want) {
			t.Errorf("no message has %q:\n%s", want, all)
		}
	}
	for _, unwanted := range []string{"routine", "<", "@here", "://"} {
		if strings.Contains(all, unwanted) {
			t.Errorf("a message has %q:\n%s", unwanted, all)
		}
	}
	for i, pause := range []time.Duration{2 * time.Second, time.Second, time.Second} {
		if got := calls[i+1].Sub(calls[i]); got < pause || len(texts[i]) > slackMaxText {
			t.Errorf("message %d came after %s, with %d bytes", i+1, got, len(texts[i]))
		}
	}
}
