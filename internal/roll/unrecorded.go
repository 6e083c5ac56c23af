package roll

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

// Unrecorded is a log of rolls in memory. It serves a single drain, and a service that keeps no such log.
type Unrecorded struct {
	mu        sync.Mutex
	records   []wire.RollRecord
	leases    map[string]wire.RollLease
	renewedAt map[string]time.Time
}

// ReadRolls implements wire.RollLog.
func (u *Unrecorded) ReadRolls(_ context.Context, after uint64) (wire.RollPage, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.leases, func(id string, lease wire.RollLease) bool {
		return lease.Run == "" || time.Since(u.renewedAt[id]) > port.RollLeaseTerm
	})
	return wire.RollPage{Records: slices.Clone(u.records[after:]), Leases: slices.Collect(maps.Values(u.leases))}, nil
}

// AppendRoll implements wire.RollLog.
func (u *Unrecorded) AppendRoll(_ context.Context, after uint64, event events.RollEvent) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if after != uint64(len(u.records)) {
		return wire.ErrConflict
	}
	u.records = append(u.records, wire.RollRecord{Sequence: after + 1, Event: event})
	return nil
}

// Renew implements wire.RollLog.
func (u *Unrecorded) Renew(_ context.Context, lease wire.RollLease) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.leases == nil {
		u.leases, u.renewedAt = map[string]wire.RollLease{}, map[string]time.Time{}
	}
	u.leases[lease.Roll], u.renewedAt[lease.Roll] = lease, time.Now()
	return nil
}
