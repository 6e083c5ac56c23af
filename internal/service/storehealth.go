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

// starter returns what comes before work that grows with the history. The first read of the clusters goes first.
func (s *Service) starter(ctx context.Context) func() {
	const patience = 5 * time.Second
	return func() {
		_ = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, patience, false, func(ctx context.Context) (bool, error) { return s.ready(ctx) == nil, nil })
		if s.DefuseDisk == nil || ctx.Err() != nil {
			return
		} else if err := s.DefuseDisk(); err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("the data folder could not be checked for damage")
		}
	}
}

// keepVerifying checks the whole store: at the start, every hour, and each minute while it is damaged.
func (s *Service) keepVerifying(ctx context.Context) {
	log := zerolog.Ctx(ctx)
	for {
		pause := time.Minute
		findings, err := archive.Verify(ctx, s.Store, nil)
		if err != nil && ctx.Err() == nil {
			log.Warn().Err(err).Msg("the store could not be checked for damage")
		} else if err == nil {
			if before := s.faults.Swap(&findings.Faults); len(findings.Faults) == 0 {
				pause = time.Hour
			} else if first := findings.Faults[0]; before == nil || len(*before) != len(findings.Faults) {
				log.Error().Int("faults", len(findings.Faults)).Str("part", string(first.Part)).Str("drain", first.Drain).Str("first", first.Message).
					Msg("the store is damaged; allclear verify names what is lost, and how to recover")
			}
		}
		if !s.recheck.Await(ctx, pause) {
			return
		}
	}
}

func (s *Service) writeFault() error {
	if s.DiskFault == nil {
		return s.Store.WriteFault()
	}
	return cmp.Or(s.DiskFault(), s.Store.WriteFault())
}

// tellOfWriteFaults reaches the clients that follow a drain. They would see only a log that has gone quiet.
func (s *Service) tellOfWriteFaults(ctx context.Context) {
	for failing := false; pace.Pause(ctx, remote.FaultInterval); {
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
