package roll

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const renewInterval = time.Second

// lease holds what the command's next sign of life says.
type lease struct {
	mu      sync.Mutex
	waits   []string
	stalled time.Duration
}

func (l *lease) show(waits []string, stalled time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waits = waits
	l.stalled = stalled
}

func (l *lease) fill(lease *wire.RollLease) {
	const most = 20
	l.mu.Lock()
	defer l.mu.Unlock()
	lease.Stalled = events.Duration(l.stalled)
	lease.WaitsFor = nil
	for _, wait := range l.waits[:min(len(l.waits), most)] {
		lease.WaitsFor = append(lease.WaitsFor, fmt.Sprintf("%.1000s", wait))
	}
}

// keepLease renews the lease, apart from the roll's loop, until the function that it returns gives it up.
func (d *driver) keepLease(ctx context.Context) (leave func()) {
	renewing, stop := context.WithCancel(ctx)
	var renewals sync.WaitGroup
	renewals.Go(func() {
		lease := wire.RollLease{Format: events.RollFactFormat, Roll: d.id, Run: d.Run}
		for pace.Pause(renewing, renewInterval) {
			lease.Beat++
			d.lease.fill(&lease)
			_ = d.Rolls.Log.Renew(renewing, lease) // the next admission names a lease that has run out
		}
	})
	return func() {
		stop()
		renewals.Wait()
		d.leave(ctx, d.id)
	}
}

// leave ends the command's admissions with its lease.
func (r *Roll) leave(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = r.Rolls.Log.Renew(ctx, wire.RollLease{Format: events.RollFactFormat, Roll: id, Run: r.Run, Left: true}) // or it runs out
}
