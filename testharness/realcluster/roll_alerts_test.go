//go:build realcluster

package realcluster

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

func TestRollAlerts(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runRollCases(t, map[string]rollCase{
			"a roll that failed with a node closed":         alertOnFailure,
			"a roll that lost its command":                  alertOnALostCommand,
			"a roll that makes no progress, and none other": alertOnNoProgress,
		})
	}, "NODES=0")
}

const rollAlerts = "alert.stuck.default.roll."

// subscribe is in force by the time it returns.
func (s ownService) subscribe(t *testing.T, subject string, options ...nats.Option) *nats.Subscription {
	t.Helper()
	conn, err := nats.Connect(s.url, append(options, nats.Timeout(patience))...)
	must(t, err)
	t.Cleanup(conn.Close)
	subscription, err := conn.SubscribeSync(subject)
	must(t, err)
	must(t, conn.Flush())
	return subscription
}

// gauges reports whether the service's metrics have that roll as stuck.
func (s ownService) gauges(t *testing.T, id string) bool {
	t.Helper()
	metrics, ok := s.get(t, "/metrics")
	if !ok {
		t.Fatalf("no metrics: %s", metrics)
	}
	return strings.Contains(string(metrics), fmt.Sprintf(`allclear_stuck_roll_seconds{cluster="default",roll=%q}`, id))
}

type rollAlert struct {
	State    string
	Since    time.Time
	Blockers []blocker
	WaysOut  map[string]string
}

// nextAlert requires that the next message is about that roll, and has that state.
func nextAlert(t *testing.T, alerts *nats.Subscription, id, state string) (alert rollAlert) {
	t.Helper()
	message, err := alerts.NextMsg(patience)
	must(t, err)
	must(t, json.Unmarshal(message.Data, &alert))
	if message.Subject != rollAlerts+id || alert.State != state {
		t.Fatalf("got an alert on %s, want %s for roll %s: %s", message.Subject, state, id, message.Data)
	}
	return alert
}

// requireNames requires that an alert names a node, and a way out for each of its blockers.
func (a rollAlert) requireNames(t *testing.T, node string) {
	t.Helper()
	mentions(t, fmt.Sprint(a.Blockers), node)
	for _, b := range a.Blockers {
		equal(t, "whether there is a way out of "+b.Reason, a.WaysOut[b.Reason] != "", true)
	}
	equal(t, "whether it says since when", a.Since.IsZero(), false)
}

// hearAlertWebhook returns the flags of serve for an endpoint, and what it gets.
func hearAlertWebhook(t *testing.T) (flags []string, bodies <-chan string) {
	t.Helper()
	heard := make(chan string, 16)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A cut body fails the caller's check.
		heard <- string(body)
	}))
	t.Cleanup(endpoint.Close)
	secret := placeFile(t, filepath.Join(t.TempDir(), "secret"), "whsec_"+base64.StdEncoding.EncodeToString(make([]byte, 32)))
	return []string{"--alert-webhook", endpoint.URL, "--webhook-secret-file", secret}, heard
}

func alertOnFailure(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	webhook, delivered := hearAlertWebhook(t)
	service := newAllclear(t).serveApart(t, webhook...)
	a, alerts := service.client, service.subscribe(t, rollAlerts+"*")
	a.run(t, exitFailed, "drain", k.playOneNode(t), "--pre-drain", "false", "--restore") // It closes nothing, so it is no cause.
	args := []string{"drain", "-l", pool, "--restore"}
	id := a.failOnSecondNode(t, hooks, nodes, args).ID

	nextAlert(t, alerts, id, "stuck").requireNames(t, nodes[1])
	await(t, "the gauge", func() bool { return service.gauges(t, id) })
	await(t, "the webhook", func() bool { return len(delivered) > 0 })
	mentions(t, <-delivered, id, nodes[1], `"state":"stuck"`)

	hooks.release(t, nodes...)
	a.run(t, exitComplete, with(args, "--post-drain", hooks.writesNameAndFails())...)
	nextAlert(t, alerts, id, "cleared")
	await(t, "the gauge to go", func() bool { return !service.gauges(t, id) })
}

func alertOnALostCommand(t *testing.T, k cluster) {
	node, hooks := k.playOneNode(t), newHookLog(t)
	service := newAllclear(t).serveApart(t)
	a, alerts := service.client, service.subscribe(t, rollAlerts+"*")
	args := []string{"drain", node, "--restore", "--post-drain", hooks.writesNameAndWaits()}
	p := a.start(t, args...)
	p.writes(t, hooks, 1)
	id := a.newestRoll(t).ID

	p.signal(t, os.Kill)
	nextAlert(t, alerts, id, "stuck").requireNames(t, node)
	await(t, "the gauge", func() bool { return service.gauges(t, id) })

	a.start(t, args...)
	nextAlert(t, alerts, id, "cleared")
}

func alertOnNoProgress(t *testing.T, k cluster) {
	service := newAllclear(t).serveApart(t, "--stuck-after", "5s")
	a := service.client

	windowed, _ := k.playPool(t, 2)
	outsideWindow := a.start(t, "drain", "-l", windowed, "--window", shutWindow()).waitsFor(t, a, "window").ID

	spaced, _ := k.playPool(t, 2)
	inInterval := a.start(t, "drain", "-l", spaced, "--interval", "1h", "--restore").waitsFor(t, a, "interval").ID

	halted, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	p := a.start(t, "drain", "-l", halted, "--restore", "--post-drain", hooks.writesNameAndWaits())
	p.writes(t, hooks, 1)
	paused := a.newestRoll(t).ID
	a.run(t, 0, "roll", "pause", paused)
	hooks.release(t, nodes...)
	p.waitsFor(t, a, "roll resume")

	// This roll stands still for the shortest time of all, so its alert shows that the others have been judged.
	node := k.playOneNode(t)
	p = a.start(t, "drain", node, "--restore", "--post-drain", hooks.writesNameAndWaits())
	stalled := p.waitsFor(t, a, node).ID
	alerts := service.subscribe(t, rollAlerts+stalled)
	nextAlert(t, alerts, stalled, "stuck").requireNames(t, node)
	await(t, "the gauge", func() bool { return service.gauges(t, stalled) })
	equal(t, "an alert for a shut window", service.gauges(t, outsideWindow), false)
	equal(t, "an alert for an interval", service.gauges(t, inInterval), false)
	equal(t, "an alert for a pause", service.gauges(t, paused), false)

	hooks.release(t, node)
	p.exits(t, exitComplete)
	nextAlert(t, alerts, stalled, "cleared")
}
