package service

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	leaseDuration = 5 * time.Second
	leaseInterval = time.Second
	// leasePatience is how long a leader goes on when the store is only slow. Starting every drain again would slow it more.
	leasePatience = 30 * time.Second
)

// whileLeading runs act whenever this replica holds the lease. The lease only saves work: two
// replicas that both believe they hold it still store one outcome. A follower times it by its own
// clock, from when it last saw it change.
func whileLeading(ctx context.Context, lease port.Cell, act func(context.Context)) {
	self := fmt.Sprint(fsm.Rules, ":", rand.Text())
	var acting sync.WaitGroup
	stop := func() {}
	var leading bool
	var revision uint64
	var changedAt, renewedAt time.Time
	for urgent := pace.Urgent(ctx); ; {
		holder, latest, err := lease.Get(urgent)
		if err == nil && latest > revision || changedAt.IsZero() {
			revision = latest
			changedAt = time.Now()
		}
		mine := string(holder) == self
		if began := time.Now(); err == nil && (mine || rulesOf(holder) < fsm.Rules || time.Since(changedAt) > leaseDuration) {
			// A replica that lags may have answered, so the newest revision known is the one to swap.
			latest, err = lease.Swap(urgent, revision, []byte(self))
			if err == nil {
				revision = latest
				changedAt = time.Now()
				renewedAt = began
			} else if errors.Is(err, port.ErrConflict) && latest == 0 {
				revision = 0 // the store was replaced
			}
		}
		age := time.Since(renewedAt)
		slow := leading && age < leasePatience && (mine && err == nil || errors.Is(err, context.DeadlineExceeded))
		if holds := slow || age < leaseDuration && (mine || age < leaseInterval || err != nil); holds && !leading {
			term, cancel := context.WithCancel(ctx)
			leading = true
			stop = cancel
			acting.Go(func() { act(term) })
		} else if !holds && leading {
			leading = false
			stop()
			acting.Wait()
		}
		if !pace.Pause(ctx, leaseInterval) {
			break
		}
	}
	stop()
	acting.Wait()
	if leading {
		// Handing it over spares the next replica the wait. If this fails, the lease runs out.
		_, _ = lease.Swap(context.WithoutCancel(ctx), revision, nil)
	}
}

// rulesOf returns the version of the rules that the lease's holder has, or zero if it names none or there is no holder.
// A replica with newer rules takes the lease at once, so that the older one completes nothing that those would hold.
func rulesOf(holder []byte) int {
	prefix, _, _ := strings.Cut(string(holder), ":")
	version, _ := strconv.Atoi(prefix)
	return version
}
