package jetstream

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// The service bucket holds what is no read model: leases, the clusters that names are bound to, and each target's retired drain.
const (
	serviceBucket = "ALLCLEAR_SERVICE"
	serviceStream = "KV_" + serviceBucket
	servicePrefix = "$KV." + serviceBucket + "."
)

// Cell is one value that replicas share, changed only by compare and swap.
type Cell struct {
	store           *Store
	stream, subject string
}

// Lease returns the cell that names the replica which acts for a cluster.
func (s *Store) Lease(cluster string, orchestrator events.Orchestrator) Cell {
	return Cell{s, serviceStream, servicePrefix + "lease." + wire.Digest(cluster) + "." + string(orchestrator)}
}

// Binding returns the cell that says which real cluster a name stands for.
func (s *Store) Binding(cluster string, orchestrator events.Orchestrator) Cell {
	return Cell{s, serviceStream, servicePrefix + "site." + wire.Digest(cluster) + "." + string(orchestrator)}
}

// Get returns the value and its revision, which is zero if it has never been set.
func (c Cell) Get(ctx context.Context) ([]byte, uint64, error) {
	msg, err := c.store.last(ctx, c.stream, c.subject)
	if msg == nil {
		return nil, 0, err
	}
	return msg.Data, msg.Sequence, nil
}

// Swap sets the value if the revision is still the latest, or fails with ErrConflict.
func (c Cell) Swap(ctx context.Context, revision uint64, value []byte) (uint64, error) {
	return c.store.publishAfter(ctx, c.stream, &nats.Msg{Subject: c.subject, Data: value}, revision)
}

// LeaseCell implements port.Cells.
func (s *Store) LeaseCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return s.Lease(cluster, orchestrator)
}

// BindingCell implements port.Cells.
func (s *Store) BindingCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return s.Binding(cluster, orchestrator)
}

// DeliveredCell implements port.Cells.
func (s *Store) DeliveredCell(consumer string) port.Cell {
	return Cell{s, serviceStream, servicePrefix + "delivered." + wire.Digest(consumer)}
}
