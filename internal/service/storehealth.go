package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/archive"
)

// settleIn lets the first read of the clusters go first, and then makes the disk safe to read whole.
func (s *Service) settleIn(ctx context.Context) {
	const patience = 5 * time.Second
	isReady := func(ctx context.Context) (bool, error) { return s.ready(ctx) == nil, nil }
	_ = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, patience, false, isReady) // it goes on either way
	if s.DefuseDisk == nil || ctx.Err() != nil {
		return
	}
	if err := s.DefuseDisk(); err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the data folder could not be checked for damage")
	}
}

// keepVerifying checks the whole store: at the start, every hour, and each minute while it is damaged.
func (s *Service) keepVerifying(ctx context.Context) {
	s.awaitStart()
	for {
		pause := time.Minute
		if s.verify(ctx) {
			pause = time.Hour
		}
		if !s.recheck.Await(ctx, pause) {
			return
		}
	}
}

// verify notes the store's faults, and logs them if their number is news.
func (s *Service) verify(ctx context.Context) (whole bool) {
	log := zerolog.Ctx(ctx)
	findings, err := archive.Verify(ctx, s.Store, nil)
	if err != nil {
		if ctx.Err() == nil {
			log.Warn().Err(err).Msg("the store could not be checked for damage")
		}
		return false
	}
	faults := findings.Faults
	before := s.faults.Swap(&faults)
	if len(faults) == 0 {
		return true
	}
	if before == nil || len(*before) != len(faults) {
		first := faults[0]
		log.Error().Int("faults", len(faults)).Str("part", string(first.Part)).Str("drain", first.Drain).Str("first", first.Message).
			Msg("the store is damaged; allclear verify names what is lost, and how to recover")
	}
	return false
}

func (s *Service) writeFault() error {
	if s.DiskFault == nil {
		return s.Store.WriteFault()
	}
	return cmp.Or(s.DiskFault(), s.Store.WriteFault())
}

// tellOfWriteFaults reaches the clients that follow a drain. They would see only a log that has gone quiet.
func (s *Service) tellOfWriteFaults(ctx context.Context) {
	var failing bool
	for pace.Pause(ctx, remote.FaultInterval) {
		fault := s.writeFault()
		if fault != nil {
			remote.TellOfFault(s.Conn, fault)
		}
		if fault != nil && !failing {
			zerolog.Ctx(ctx).Error().Err(fault).Msg("no drain can go on until the store takes writes again")
		}
		failing = fault != nil
	}
}

// writable refuses at once a request that could only wait for a store which takes no writes.
type writable struct {
	wire.Service
	fault func() error
}

func refusing[R wire.Request | wire.Instruction](ctx context.Context, writeFault func() error, request R, do func(context.Context, R) (wire.Reply, error)) (wire.Reply, error) {
	if fault := writeFault(); fault != nil {
		return wire.Reply{}, fmt.Errorf("allclear serve cannot write to its log: %w", fault)
	}
	return do(ctx, request)
}

func (w writable) Open(ctx context.Context, request wire.Request) (wire.Reply, error) {
	return refusing(ctx, w.fault, request, w.Service.Open)
}

func (w writable) Tell(ctx context.Context, instruction wire.Instruction) (wire.Reply, error) {
	return refusing(ctx, w.fault, instruction, w.Service.Tell)
}

func (w writable) Restore(ctx context.Context, request wire.Request) (wire.Reply, error) {
	return refusing(ctx, w.fault, request, w.Service.Restore)
}
