package archive

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/project"
)

// project makes the statuses and the claims again from the log.
func (r *rebuilder) project(ctx context.Context) error {
	sequence, err := r.clearStatuses(ctx)
	if err := errors.Join(err, r.store.Invalidate(ctx)); err != nil {
		return err
	}
	newest := newestDrains{}
	for id, err := range journal.IDs(ctx, r.store) {
		if err != nil {
			return err
		}
		j := journal.Brief(r.store, id, nil)
		if err := journal.Retry(ctx, func() error { return r.reclaim(ctx, j) }); err != nil {
			return err
		}
		if j.Count == 0 {
			continue // only stray messages
		}
		if err := r.publish(ctx, j); err != nil {
			return err
		}
		r.rebuilt.Drains++
		newest.add(j)
	}
	if err := r.pointAt(ctx, newest); err != nil {
		return err
	}
	r.status().Advance(ctx, sequence)
	return nil
}

func (r *rebuilder) status() project.Status { return project.Status{Store: r.store} }

// clearStatuses returns the sequence that the log has reached, and notes it as that of the last rebuild.
func (r *rebuilder) clearStatuses(ctx context.Context) (uint64, error) {
	sequence, err := r.store.Written(ctx, port.PartLog)
	if err != nil {
		return 0, err
	}
	if err := r.store.Clear(ctx, port.PartStatuses); err != nil {
		return 0, err
	}
	_, err = r.store.RebuiltCell().Swap(ctx, 0, strconv.AppendUint(nil, sequence, 10))
	return sequence, err
}

func (r *rebuilder) publish(ctx context.Context, j *journal.Journal) error {
	if err := errors.Join(r.status().Put(ctx, j), journal.NoteUnsettled(ctx, r.store, j.Drain), journal.NoteOwing(ctx, r.store, j.Drain)); err != nil {
		return err
	}
	if !r.how.Announce || !j.Drain.State().Ended() {
		return nil
	}
	return project.Publisher{Store: r.store}.AnnounceOutcome(ctx, j, j.Drain.Verdict())
}

// reclaim retires a drain that has ended, and ties an open one to its target. One that had lost that tie came
// out of a backup, or of a damaged store. Its orders may be long out of date, so it goes on as an observer.
func (r *rebuilder) reclaim(ctx context.Context, j *journal.Journal) error {
	if err := j.Sync(ctx); err != nil || j.Count == 0 {
		return err
	}
	opened := j.Drain.Opened()
	if j.Drain.State().Ended() {
		return r.store.Retire(ctx, opened, j.First)
	}
	holder, err := r.store.Holder(ctx, opened)
	if err != nil || holder == opened.ID {
		return err
	}
	if holder != "" {
		statement := events.Statement{By: "rebuild", Reason: "drain " + holder + " has its target"}
		return instruct(ctx, j, events.Event{Type: events.TypeCancel, Cancel: &statement})
	}
	acted := opened.Policy.Act
	opened.Policy.Act = false
	if err := instruct(ctx, j, events.Event{Type: events.TypeTakeOver, TakeOver: &opened.Terms}); err != nil {
		return err
	}
	if acted && !j.Drain.State().Ended() {
		r.rebuilt.Disarmed = append(r.rebuilt.Disarmed, opened.ID)
	}
	return r.store.Claim(ctx, opened)
}

// instruct appends an instruction to a restored drain. A backup that was cut short leaves one without the
// workloads that it had seen, so a drain that has seen none is first marked as one that may have lost some.
func instruct(ctx context.Context, j *journal.Journal, instruction events.Event) error {
	var observations []events.Event
	if !j.Drain.Memory().Synced {
		observations = append(observations, events.Event{Type: events.TypeTick, Doubt: j.ID()})
	}
	_, err := j.Append(ctx, append(observations, instruction), time.Now())
	return err
}

// newestDrains has each target's drain that began last. After a restore, that need not be the last that was stored.
type newestDrains map[targetInCluster]newestDrain

type targetInCluster struct {
	cluster, endpoint string
	target            events.Target
}

type newestDrain struct {
	opened events.Opened
	began  time.Time
	// first is the sequence of its first record, and lastStored that of the target's drain which was stored last.
	first, lastStored uint64
}

// add takes the drains in the order in which they were stored.
func (n newestDrains) add(j *journal.Journal) {
	opened := j.Drain.Opened()
	key := targetInCluster{opened.Cluster, opened.Site.Endpoint, opened.Target}
	newest := n[key]
	if !j.Began().Before(newest.began) {
		newest = newestDrain{opened: opened, began: j.Began(), first: j.First}
	}
	newest.lastStored = j.First
	n[key] = newest
}

// pointAt makes each of the drains its target's latest, where an older one was stored after it.
func (r *rebuilder) pointAt(ctx context.Context, newest newestDrains) error {
	for _, drain := range newest {
		if drain.first == drain.lastStored {
			continue
		}
		pointErr := r.status().PointAt(ctx, drain.opened, drain.lastStored)
		retireErr := journal.Retry(ctx, func() error { return r.store.Retire(ctx, drain.opened, drain.lastStored) })
		if err := errors.Join(pointErr, retireErr); err != nil {
			return err
		}
	}
	return nil
}
