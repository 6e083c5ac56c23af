package engine

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/internal/journal"
)

func TestPruneRemovesOnlyWholeFinishedDrains(t *testing.T) {
	p, ctx := start(t, t.TempDir(), "a"), t.Context()
	old := p.open(t, node).ID
	must(t, p.Run(ctx, old))
	cutoff := time.Now()
	recent := p.open(t, node).ID
	must(t, p.Run(ctx, recent))
	open := p.open(t, node).ID

	for i, cutoff := range []time.Time{cutoff, time.Now().Add(time.Hour)} {
		removed, err := p.Prune(ctx, cutoff)
		if must(t, err); removed != 1 || p.outcomes(t) != uint64(1-i) {
			t.Fatalf("removed %d, and left %d outcomes", removed, p.outcomes(t))
		}
	}
	_, err := journal.Load(ctx, p.Store, old)
	status, _, _ := p.Store.Status(ctx, recent)
	if !errors.Is(err, journal.ErrUnknown) || status.ID != "" || p.open(t, node).ID != open {
		t.Fatalf("the old log: %v; the recent status: %q", err, status.ID)
	}
}

func TestABackupRestoresEveryDrainAndAnnouncesNothing(t *testing.T) {
	before, after, ctx := start(t, t.TempDir(), "a"), start(t, t.TempDir(), "a"), t.Context()
	done := before.open(t, node).ID
	must(t, before.Run(ctx, done))
	open := before.open(t, node).ID
	var backup bytes.Buffer
	_, err := before.Backup(ctx, &backup)
	must(t, err)

	for range 2 { // a restore that was cut short is run again
		must(t, after.Import(ctx, bytes.NewReader(backup.Bytes())))
		_, err = after.Rebuild(ctx, false)
		must(t, err)
	}
	want, _, _ := before.Store.Status(ctx, done)
	got, _, _ := after.Store.Status(ctx, done)
	if want.ID != done || !reflect.DeepEqual(got, want) || after.outcomes(t) != 0 || after.open(t, node).ID != open {
		t.Fatalf("got %+v with %d outcomes, want %+v", got, after.outcomes(t), want)
	}
	if _, err = after.Rebuild(ctx, true); err != nil || after.outcomes(t) != 1 {
		t.Fatalf("%d outcomes after --announce: %v", after.outcomes(t), err)
	}
}

func TestUnsafeStreamsAreRefused(t *testing.T) {
	p, ctx := start(t, t.TempDir(), "a"), t.Context()
	js, err := natsjs.New(p.conn)
	must(t, err)
	stream, err := js.Stream(ctx, "ALLCLEAR_LOG")
	must(t, err)
	for name, change := range map[string]func(*natsjs.StreamConfig){
		"age":         func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour },
		"discard old": func(c *natsjs.StreamConfig) { c.MaxBytes, c.Discard = 1<<30, natsjs.DiscardOld },
		"per subject": func(c *natsjs.StreamConfig) { c.MaxMsgsPerSubject = 10 },
	} {
		config := stream.CachedInfo().Config
		change(&config)
		_, err := js.UpdateStream(ctx, config)
		must(t, err)
		if err := p.Store.Prepare(ctx, 1); !errors.As(err, new(*jetstream.UnsafeError)) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
