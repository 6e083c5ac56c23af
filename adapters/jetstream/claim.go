package jetstream

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// A claim ties a target to its one open drain. It is released only once the outcome has been
// announced, so the claims are also the list of work that a restart must finish.

func claimScope(cluster string, orchestrator events.Orchestrator) string {
	return claimPrefix + events.Token(cluster) + "." + string(orchestrator) + "."
}

func claimSubject(opened events.Opened) string {
	target := opened.Target
	old := ""
	if target.Old {
		old = "old"
	}
	return claimScope(opened.Cluster, target.Kind.Orchestrator()) +
		wire.Digest(string(target.Kind), opened.UID, target.Namespace, target.Selector, old)
}

// Holder returns the ID of the drain that has claimed the target, or nothing.
func (s *Store) Holder(ctx context.Context, opened events.Opened) (string, error) {
	claim, err := s.last(ctx, claimStream, claimSubject(opened))
	if claim == nil {
		return "", err
	}
	return string(claim.Data), nil
}

// Claim ties the target to the drain, or fails with ErrConflict.
func (s *Store) Claim(ctx context.Context, opened events.Opened) error {
	_, err := s.publishAfter(ctx, claimStream, &nats.Msg{Subject: claimSubject(opened), Data: []byte(opened.ID)}, 0)
	return err
}

// Release frees the target if the drain still holds it.
func (s *Store) Release(ctx context.Context, opened events.Opened) error {
	claim, err := s.last(ctx, claimStream, claimSubject(opened))
	if claim == nil || string(claim.Data) != opened.ID {
		return err
	}
	return s.purgeThrough(ctx, claimStream, claim)
}

// Claimed returns the IDs of a cluster's drains that are open, or have yet to be announced.
func (s *Store) Claimed(ctx context.Context, cluster string, orchestrator events.Orchestrator) ([]string, error) {
	var ids []string
	for claim, err := range s.scan(ctx, claimStream, claimScope(cluster, orchestrator)+"*", 0) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, string(claim.Data))
	}
	return ids, nil
}

// Abandon implements port.Claims.
func (s *Store) Abandon(ctx context.Context, cluster string, orchestrator events.Orchestrator, id string) error {
	for claim, err := range s.scan(ctx, claimStream, claimScope(cluster, orchestrator)+"*", 0) {
		if err != nil {
			return err
		}
		if string(claim.Data) == id {
			return s.purgeThrough(ctx, claimStream, claim)
		}
	}
	return nil
}
