package engine

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/store/archive"
)

func TestPruneRemovesOnlyWholeFinishedDrains(t *testing.T) {
	p, ctx := start(t, t.TempDir(), "a"), t.Context()
	old := p.open(t, node).ID
	must(t, p.run(ctx, old))
	cutoff := time.Now()
	recent := p.open(t, node).ID
	must(t, p.run(ctx, recent))
	open := p.open(t, node).ID

	for i, cutoff := range []time.Time{cutoff, time.Now().Add(time.Hour)} {
		removed, err := archive.Prune(ctx, p.store, archive.Pruning{Cluster: "default", Cutoff: cutoff})
		if must(t, err); removed != 1 || p.outcomes(t) != uint64(1-i) {
			t.Fatalf("removed %d, and left %d outcomes", removed, p.outcomes(t))
		}
	}
	_, err := journal.Load(ctx, p.Store, old)
	status, _, _ := p.store.Status(ctx, recent)
	if !errors.Is(err, journal.ErrUnknown) || status.ID != "" || p.open(t, node).ID != open {
		t.Fatalf("the old log: %v; the recent status: %q", err, status.ID)
	}
}

func TestABackupRestoresEveryDrainAndAnnouncesNothing(t *testing.T) {
	before, after, ctx := start(t, t.TempDir(), "a"), start(t, t.TempDir(), "a"), t.Context()
	done := before.open(t, node).ID
	must(t, before.run(ctx, done))
	open := before.open(t, node).ID
	var backup bytes.Buffer
	_, err := archive.Backup(ctx, before.store, &backup)
	must(t, err)

	for range 2 { // a restore that was cut short is run again
		_, err = archive.Rebuild(ctx, after.store, archive.Rebuilding{Backup: bytes.NewReader(backup.Bytes()), Folder: t.TempDir()})
		must(t, err)
	}
	want, _, _ := before.store.Status(ctx, done)
	got, _, _ := after.store.Status(ctx, done)
	if want.ID != done || !reflect.DeepEqual(got, want) || after.outcomes(t) != 0 || after.open(t, node).ID != open {
		t.Fatalf("got %+v with %d outcomes, want %+v", got, after.outcomes(t), want)
	}
	if _, err = archive.Rebuild(ctx, after.store, archive.Rebuilding{Announce: true, Folder: t.TempDir()}); err != nil || after.outcomes(t) != 1 {
		t.Fatalf("%d outcomes after --announce: %v", after.outcomes(t), err)
	}
}
