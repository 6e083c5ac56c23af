package jetstream

import (
	"context"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func retiredSubject(opened events.Opened) string {
	return servicePrefix + "retired." + wire.Digest(claimSubject(opened))
}

// Retire implements port.Claims.
func (s *Store) Retire(ctx context.Context, opened events.Opened, firstSequence uint64) error {
	return s.putNewer(ctx, serviceStream, retiredSubject(opened), []byte(opened.ID), firstSequence)
}

// Retired implements port.Claims. An earlier release retires no drain, and a log may lose its UID. So the
// status bucket is asked too. It can only add a later drain to the answer.
func (s *Store) Retired(ctx context.Context, opened events.Opened) ([]string, error) {
	retired, err := s.last(ctx, serviceStream, retiredSubject(opened))
	if err != nil {
		return nil, err
	}
	var sequence uint64
	if retired != nil {
		sequence = logSequenceOf(retired)
	}
	pointers, err := s.Pointers(ctx, opened.Cluster, opened.Target)
	var ids []string
	for _, pointer := range pointers {
		if pointer.Sequence > sequence {
			ids = append(ids, pointer.ID)
		}
	}
	if retired != nil {
		return append(ids, string(retired.Data)), nil
	}
	return ids, err
}

func (s *Store) forgetRetired(ctx context.Context, opened events.Opened) error {
	retired, err := s.last(ctx, serviceStream, retiredSubject(opened))
	if retired == nil || string(retired.Data) != opened.ID {
		return err
	}
	return s.purgeThrough(ctx, serviceStream, retired)
}

// UnsettledCell implements port.Claims.
func (s *Store) UnsettledCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return Cell{s, serviceStream, servicePrefix + "unsettled." + wire.Digest(cluster) + "." + string(orchestrator)}
}

// OwingCell implements port.Claims.
func (s *Store) OwingCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return Cell{s, serviceStream, servicePrefix + "owing." + wire.Digest(cluster) + "." + string(orchestrator)}
}
