package simulation

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

type writeFault string

const (
	writeSucceeds    writeFault = "succeeds"
	writeLost        writeFault = "is lost"
	answerLost       writeFault = "is stored, and its answer lost"
	crashBeforeWrite writeFault = "never comes, for a crash"
	crashAfterWrite  writeFault = "is its last, for a crash"
	sleepAfterWrite  writeFault = "is followed by a suspension"
)

// sleepInWrite outlasts a fresh read, and a lease.
const sleepInWrite = 6 * time.Second

var errStoreTimeout = errors.New("the store did not answer")

func (p *process) strikeWrites(faults ...writeFault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writeFaults = faults
}

// loseStore fails its reads and writes for so long. Zero ends an outage.
func (p *process) loseStore(pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	isOut := time.Now().Before(p.storeBackAt)
	if !isOut && pause == 0 {
		return
	}
	// A short return may fall between two of its requests, and the outages are then one to it.
	const unnoticed = 5 * time.Second
	if time.Since(p.storeBackAt) > unnoticed {
		p.storeLostAt = time.Now()
	}
	p.storeBackAt = time.Now().Add(pause)
}

func (p *process) storeOutage() (from, until time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.storeLostAt, p.storeBackAt
}

// reachStore waits out a freeze, and fails in an outage.
func (p *process) reachStore() error {
	if err := p.awake(); err != nil {
		return err
	}
	if _, until := p.storeOutage(); time.Now().Before(until) {
		return errStoreTimeout
	}
	return nil
}

func (p *process) write(do func() error) error {
	if err := p.reachStore(); err != nil {
		return err
	}
	fault := writeSucceeds
	p.mu.Lock()
	if len(p.writeFaults) > 0 {
		fault = p.writeFaults[0]
		p.writeFaults = p.writeFaults[1:]
	}
	p.mu.Unlock()

	err := errStoreTimeout
	if fault != writeLost && fault != crashBeforeWrite {
		err = do()
	}
	switch fault {
	case answerLost:
		err = errStoreTimeout
	case crashBeforeWrite, crashAfterWrite:
		p.crash()
	case sleepAfterWrite:
		p.freeze(sleepInWrite)
	case writeSucceeds, writeLost:
	}
	return cmp.Or(p.awake(), err)
}

// faultyStore is the store as one process reaches it.
type faultyStore struct {
	port.Store
	process *process
}

func (s faultyStore) Append(ctx context.Context, id string, after uint64, lines []byte) (sequence uint64, err error) {
	err = s.process.write(func() error {
		return s.process.world.oracle.appended(s.process, id, lines, func() (uint64, error) {
			sequence, err = s.Store.Append(ctx, id, after, lines)
			return sequence, err
		})
	})
	return sequence, err
}

func (s faultyStore) Records(ctx context.Context, id string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		if err := s.process.reachStore(); err != nil {
			yield(port.Record{}, err)
			return
		}
		s.Store.Records(ctx, id, after)(yield)
	}
}

func (s faultyStore) Holder(ctx context.Context, opened events.Opened) (string, error) {
	if err := s.process.reachStore(); err != nil {
		return "", err
	}
	return s.Store.Holder(ctx, opened)
}

func (s faultyStore) Claim(ctx context.Context, opened events.Opened) error {
	return s.process.write(func() error { return s.Store.Claim(ctx, opened) })
}

func (s faultyStore) Release(ctx context.Context, opened events.Opened) error {
	return s.process.write(func() error { return s.Store.Release(ctx, opened) })
}

func (s faultyStore) Retire(ctx context.Context, opened events.Opened, first uint64) error {
	return s.process.write(func() error { return s.Store.Retire(ctx, opened, first) })
}

func (s faultyStore) AnnounceOutcome(ctx context.Context, announcement projectors.Announcement, sequence uint64) error {
	return s.process.write(func() error { return s.Store.AnnounceOutcome(ctx, announcement, sequence) })
}

func (s faultyStore) PutStatus(ctx context.Context, verdict events.Verdict, sequence uint64) error {
	return s.process.write(func() error { return s.Store.PutStatus(ctx, verdict, sequence) })
}

func (s faultyStore) LeaseCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return faultyCell{s.Store.LeaseCell(cluster, orchestrator), s.process}
}

type faultyCell struct {
	port.Cell
	process *process
}

func (c faultyCell) Swap(ctx context.Context, revision uint64, value []byte) (next uint64, err error) {
	err = c.process.write(func() error {
		next, err = c.Cell.Swap(ctx, revision, value)
		return err
	})
	return next, err
}
