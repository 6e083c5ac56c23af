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
// replicas that both believe they hold it still store one outcome.
func whileLeading(ctx context.Context, lease port.Cell, act func(context.Context)) {
	c := &candidate{lease: lease, self: fmt.Sprint(fsm.NewestRules, ":", rand.Text())}
	urgent := pace.Urgent(ctx)
	var endTerm func() // nil unless it leads
	for {
		leading := endTerm != nil
		holds := c.contend(urgent, leading)
		if holds && !leading {
			endTerm = beginTerm(ctx, act)
		}
		if !holds && leading {
			endTerm()
			endTerm = nil
		}
		if !pace.Pause(ctx, leaseInterval) {
			break
		}
	}
	if endTerm != nil {
		endTerm()
		// Handing it over spares the next replica the wait. If this fails, the lease runs out.
		_, _ = lease.Swap(context.WithoutCancel(ctx), c.revision, nil)
	}
}

// beginTerm starts act. The function that it returns stops that, and waits for it.
func beginTerm(ctx context.Context, act func(context.Context)) (end func()) {
	term, cancel := context.WithCancel(ctx)
	var acting sync.WaitGroup
	acting.Go(func() { act(term) })
	return func() {
		cancel()
		acting.Wait()
	}
}

// candidate is one replica's view of the lease.
type candidate struct {
	lease port.Cell
	self  string
	// revision is the newest that it knows. It times another's lease by its own clock, from changedAt.
	revision  uint64
	changedAt time.Time
	// renewedAt is when its last write began that succeeded.
	renewedAt time.Time
}

// contend renews or takes the lease if it may, and reports whether to lead now.
func (c *candidate) contend(ctx context.Context, leading bool) bool {
	holder, err := c.read(ctx)
	mine := string(holder) == c.self
	free := rulesOf(holder) < fsm.NewestRules || time.Since(c.changedAt) > leaseDuration
	mayWrite := mine || free
	if err == nil && mayWrite {
		err = c.write(ctx)
	}

	age := time.Since(c.renewedAt)
	renewed := mine && err == nil
	storeIsOnlySlow := renewed || errors.Is(err, context.DeadlineExceeded)
	if leading && storeIsOnlySlow && age < leasePatience {
		return true
	}
	justTaken := age < leaseInterval
	lostToAnother := err == nil && !mine && !justTaken
	return age < leaseDuration && !lostToAnother
}

func (c *candidate) read(ctx context.Context) (holder []byte, _ error) {
	holder, latest, err := c.lease.Get(ctx)
	changed := err == nil && latest > c.revision
	if changed || c.changedAt.IsZero() {
		c.revision = latest
		c.changedAt = time.Now()
	}
	return holder, err
}

// write swaps the newest revision known, since a NATS server that lags may have answered the read.
func (c *candidate) write(ctx context.Context) error {
	began := time.Now()
	latest, err := c.lease.Swap(ctx, c.revision, []byte(c.self))
	if errors.Is(err, port.ErrConflict) && latest == 0 {
		c.revision = 0 // the store was replaced
	}
	if err != nil {
		return err
	}
	c.revision = latest
	c.changedAt = time.Now()
	c.renewedAt = began
	return nil
}

// rulesOf returns the version of the rules that the lease's holder has, or zero if it names none or there is no holder.
// A replica with newer rules takes the lease at once, so that the older one completes nothing that those would hold.
func rulesOf(holder []byte) int {
	prefix, _, _ := strings.Cut(string(holder), ":")
	version, _ := strconv.Atoi(prefix)
	return version
}
