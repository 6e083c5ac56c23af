package service

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/adapters/client"
	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/service/access"
)

const allClears = "drain.complete.>"

// nextOutcome takes one outcome from a subscription to all-clears, and returns its target's name.
func nextOutcome(t *testing.T, config client.Config, name string) (target string) {
	t.Helper()
	subscriber, err := client.Connect(config)
	must(t, err)
	defer subscriber.Close()
	ctx, done := context.WithTimeout(t.Context(), time.Minute)
	defer done()
	err = subscriber.Subscribe(ctx, name, allClears, func(v events.Verdict) error { target = v.Target.Name; done(); return nil })
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("%s: %v", name, err)
	}
	return target
}

// makeConsumersFor does what serve does when it starts with a users file that has those consumers.
func (f fixture) makeConsumersFor(t *testing.T, consumers string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "users.yaml")
	must(t, os.WriteFile(path, []byte("users: [{name: power, password: p, rights: [read], consumers: "+consumers+"}]"), 0o600))
	users, err := access.Load(path)
	must(t, err)
	must(t, (&Service{Store: f.Store, Users: users}).makeConsumers(t.Context()))
}

func TestWhereTheUsersConsumersStart(t *testing.T) {
	f := start(t, &Service{})
	caller, config := f.as(t, ""), client.Config{URL: f.natsURL}
	f.wait(t, caller, "first")
	f.wait(t, caller, "second")
	// Earlier releases made every consumer like this.
	_, err := f.Store.Consumer(t.Context(), jetstream.SubscriberConfig("existing", allClears))
	must(t, err)
	nextOutcome(t, config, "existing")

	f.makeConsumersFor(t, `{existing: drain.complete.>, plain: drain.complete.>, edited: drain.failed.>,
		ledger: {subject: drain.complete.>, fromOldest: true}}`)
	f.wait(t, caller, "third")
	// A restart with an edited file moves none of them.
	f.makeConsumersFor(t, `{existing: drain.complete.>, plain: drain.complete.>, edited: {subject: drain.complete.>, fromOldest: true},
		ledger: drain.complete.>}`)
	f.wait(t, caller, "fourth")
	for name, want := range map[string]string{"existing": "second", "plain": "third", "edited": "third", "ledger": "first"} {
		if got := nextOutcome(t, config, name); got != want {
			t.Errorf("%s got %s, want %s", name, got, want)
		}
	}
}

func TestSubscribeFromNow(t *testing.T) {
	f := start(t, &Service{})
	caller, config := f.as(t, ""), client.Config{URL: f.natsURL, SubscribeFromNow: true}
	f.wait(t, caller, "old")
	js, err := natsjs.New(f.Conn)
	must(t, err)
	subscriber, err := client.Connect(config)
	must(t, err)
	defer subscriber.Close()
	heard := make(chan string, 2)
	go func() {
		err := subscriber.Subscribe(t.Context(), "power-off", allClears, func(v events.Verdict) error { heard <- v.Target.Name; return nil })
		heard <- err.Error()
	}()
	await(t, "the consumer", func() bool { _, err := js.Consumer(t.Context(), events.OutcomeStream, "power-off"); return err == nil })
	f.wait(t, caller, "new")
	await(t, "an outcome", func() bool { return len(heard) > 0 })
	if got := <-heard; got != "new" {
		t.Errorf("got %s", got)
	}
}
