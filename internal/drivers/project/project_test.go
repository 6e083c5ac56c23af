package project_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/store/memstore"
	"github.com/allclear-io/allclear/testharness"
)

// failingStatuses refuses every status until it is mended.
type failingStatuses struct {
	*memstore.Store
	mended *atomic.Bool
}

func (s failingStatuses) PutStatus(ctx context.Context, verdict events.Verdict, sequence uint64) error {
	if !s.mended.Load() {
		return port.Permanent(errors.New("the bucket is damaged"))
	}
	return s.Store.PutStatus(ctx, verdict, sequence)
}

func TestAFailingStatusHoldsUpNoOutcomeAndCatchesUp(t *testing.T) {
	ctx, store := t.Context(), failingStatuses{memstore.New(), new(atomic.Bool)}
	log := testharness.NewScenario("node/n").Check().Log()
	verdict, err := project.Publisher{Store: store}.Play(ctx, log, func(*journal.Journal, events.Event) {})
	if _, outcomes := store.Announced(); err != nil || len(outcomes) != 1 {
		t.Fatalf("%d outcomes: %v", len(outcomes), err)
	}

	status := project.Status{Store: store}
	err = status.CatchUp(ctx)
	if checkpoint, _ := status.Checkpoint(ctx); err == nil || checkpoint != 0 {
		t.Fatalf("the checkpoint moved to %d: %v", checkpoint, err)
	}
	store.mended.Store(true)
	err = status.CatchUp(ctx)
	checkpoint, _ := status.Checkpoint(ctx)
	if stored, _, _ := store.Status(ctx, verdict.ID); err != nil || stored.State != events.Complete || checkpoint == 0 {
		t.Fatalf("the status is %q at %d: %v", stored.State, checkpoint, err)
	}
}
