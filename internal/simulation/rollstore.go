package simulation

import (
	"context"
	"iter"

	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// faultyRolls is the rolls' store as one process reaches it.
type faultyRolls struct {
	port.RollStore
	process *process
}

func (s faultyStore) Rolls(cluster string) port.RollStore {
	return faultyRolls{s.Store.Rolls(cluster), s.process}
}

func (s faultyRolls) AppendFacts(ctx context.Context, log string, after uint64, lines []byte) (sequence uint64, err error) {
	err = s.process.write(func() error {
		return s.process.world.rolls.appended(s.process, log, lines, func() error {
			sequence, err = s.RollStore.AppendFacts(ctx, log, after, lines)
			return err
		})
	})
	return sequence, err
}

func (s faultyRolls) Facts(ctx context.Context, log string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		if err := s.process.awake(); err != nil {
			yield(port.Record{}, err)
			return
		}
		s.RollStore.Facts(ctx, log, after)(yield)
	}
}

func (s faultyRolls) RemoveFacts(ctx context.Context, log string, before uint64) error {
	return s.process.write(func() error { return s.RollStore.RemoveFacts(ctx, log, before) })
}

func (s faultyRolls) PutTrace(ctx context.Context, name string, trace port.RollTrace) error {
	return s.process.write(func() error { return s.RollStore.PutTrace(ctx, name, trace) })
}

func (s faultyRolls) Announce(ctx context.Context, announcement projectors.Announcement) error {
	return s.process.write(func() error { return s.RollStore.Announce(ctx, announcement) })
}

func (s faultyRolls) HoldsCell() port.Cell { return faultyCell{s.RollStore.HoldsCell(), s.process} }

func (s faultyRolls) ReadRolls(ctx context.Context, after uint64) (wire.RollPage, error) {
	if err := s.process.awake(); err != nil {
		return wire.RollPage{}, err
	}
	return s.RollStore.ReadRolls(ctx, after)
}

// Renew meets no write fault, since renewals are so many that they would use up nearly all.
func (s faultyRolls) Renew(ctx context.Context, lease wire.RollLease) error {
	if err := s.process.awake(); err != nil {
		return err
	}
	s.process.world.rolls.renewed(s.process, lease)
	return s.RollStore.Renew(ctx, lease)
}
