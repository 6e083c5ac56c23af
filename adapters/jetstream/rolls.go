package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

const (
	rollLogStream   = "ALLCLEAR_ROLLS"
	rollLeaseStream = "ALLCLEAR_ROLL_LEASES"
	rollStream      = "ROLL"
	rollPrefix      = "allclear.rolls."
	// rollPageBytes keeps a page within one NATS message.
	rollPageBytes = 256 << 10
)

// rollLog implements port.RollStore.
type rollLog struct {
	store   *Store
	cluster string
	// events is the subject of format 1, and alive the prefix of the leases.
	events, alive string
}

// Rolls returns where a cluster's rolls are kept.
func (s *Store) Rolls(cluster string) port.RollStore {
	return rollLog{s, cluster, rollPrefix + events.Token(cluster), "allclear.roll-lease." + events.Token(cluster) + "."}
}

func (l rollLog) ensure(ctx context.Context) error {
	return l.store.ensure(ctx, jetstream.StreamConfig{Name: rollLogStream, Subjects: []string{rollPrefix + "*"}},
		jetstream.StreamConfig{Name: rollLeaseStream, Subjects: []string{"allclear.roll-lease.>"}, MaxMsgsPerSubject: 1, MaxAge: port.RollLeaseTerm})
}

func (l rollLog) ReadRolls(ctx context.Context, after uint64) (page wire.RollPage, _ error) {
	if err := l.ensure(ctx); err != nil {
		return page, err
	}
	var size int
	for msg, err := range l.store.scan(ctx, rollLogStream, l.events, after) {
		if err != nil {
			return page, err
		}
		page.More = size > rollPageBytes
		if page.More {
			return page, nil
		}
		record := wire.RollRecord{Sequence: msg.Sequence}
		if json.Unmarshal(msg.Data, &record.Event) != nil {
			record.Event = events.RollEvent{} // its roll's next event shows the gap
		}
		if record.Event.Format > events.RollFactFormat {
			return page, fmt.Errorf("%w: the log of rolls has format %d", events.ErrNewerFormat, record.Event.Format)
		}
		page.Records = append(page.Records, record)
		size += len(msg.Data)
	}
	leases, err := l.leases(ctx)
	page.Leases = leases
	return page, err
}

// leases returns those that are alive. The server's clock ends a lease, so no command's does.
func (l rollLog) leases(ctx context.Context) (leases []wire.RollLease, _ error) {
	for msg, err := range l.store.scan(ctx, rollLeaseStream, l.alive+"*", 0) {
		if err != nil {
			return leases, err
		}
		var lease wire.RollLease
		if json.Unmarshal(msg.Data, &lease) == nil && lease.Run != "" && !lease.Left {
			leases = append(leases, lease)
		}
	}
	return leases, nil
}

func (l rollLog) AppendRoll(ctx context.Context, after uint64, event events.RollEvent) error {
	body, err := json.Marshal(event)
	if err == nil {
		_, err = l.store.publishAfter(ctx, rollLogStream, &nats.Msg{Subject: l.events, Data: body}, after)
	}
	return err
}

func (l rollLog) Renew(ctx context.Context, lease wire.RollLease) error {
	body, err := json.Marshal(lease)
	if err == nil {
		err = l.ensure(ctx)
	}
	if err == nil {
		ctx, cancel := l.store.forRequest(ctx)
		defer cancel()
		_, err = l.store.js.Publish(ctx, l.alive+leaseToken(lease), body)
	}
	return err
}

// leaseToken gives each command its own, so that one which wakes from a sleep does not hide its successor's.
func leaseToken(lease wire.RollLease) string {
	if lease.Format == 0 {
		return events.Token(lease.Roll)
	}
	return events.Token(lease.Roll + "-" + lease.Run)
}

func (s *Store) ensureRollAnnouncements(ctx context.Context) error {
	const kept = 30 * 24 * time.Hour
	return s.ensure(ctx, jetstream.StreamConfig{Name: rollStream, Subjects: []string{"roll.*.*.*"}, MaxAge: kept})
}

// RollConsumer is Consumer for the announcements of rolls.
func (s *Store) RollConsumer(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	if err := s.ensureRollAnnouncements(ctx); err != nil {
		return nil, err
	}
	return s.consumer(ctx, rollStream, config)
}

func (l rollLog) Announce(ctx context.Context, announcement projectors.Announcement) error {
	if err := l.store.ensureRollAnnouncements(ctx); err != nil {
		return err
	}
	last, err := l.store.last(ctx, rollStream, announcement.Subject)
	if err != nil {
		return err
	}
	var after uint64
	if last != nil {
		if last.Header.Get(idHeader) == announcement.ID {
			return nil
		}
		after = last.Sequence
	}
	_, err = l.store.publishAfter(ctx, rollStream, message(announcement), after)
	return err
}

func (l rollLog) RemoveBefore(ctx context.Context, sequence uint64) error {
	return l.store.purge(ctx, rollLogStream, jetstream.WithPurgeSubject(l.events), jetstream.WithPurgeSequence(sequence))
}
