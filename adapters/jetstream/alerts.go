package jetstream

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

const alertStream = "ALERT"

func (s *Store) ensureAlerts(ctx context.Context) error {
	const perTarget = 100
	return s.ensure(ctx, jetstream.StreamConfig{Name: alertStream, Subjects: []string{"alert.stuck.>"}, MaxMsgsPerSubject: perTarget})
}

// Alerts implements port.Alerts.
func (s *Store) Alerts(ctx context.Context, cluster string, after uint64) iter.Seq2[port.StoredAlert, error] {
	return func(yield func(port.StoredAlert, error) bool) {
		if err := s.ensureAlerts(ctx); err != nil {
			yield(port.StoredAlert{}, err)
			return
		}
		for msg, err := range s.scan(ctx, alertStream, "alert.stuck."+events.Token(cluster)+".>", after) {
			var stored port.StoredAlert
			if err == nil {
				stored.Subject = msg.Subject
				stored.Sequence = msg.Sequence
				_ = json.Unmarshal(msg.Data, &stored.Alert) // a stray message counts as a clearing
			}
			if !yield(stored, err) {
				return
			}
		}
	}
}

// PutAlert implements port.Alerts.
func (s *Store) PutAlert(ctx context.Context, announcement projectors.Announcement, after uint64) error {
	_, err := s.publishAfter(ctx, alertStream, message(announcement), after)
	return err
}

// AlertConsumer is Consumer for alerts.
func (s *Store) AlertConsumer(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	if err := s.ensureAlerts(ctx); err != nil {
		return nil, err
	}
	return s.consumer(ctx, alertStream, config)
}

// LatestAlert returns the sequence of the subject's last message, or zero.
func (s *Store) LatestAlert(ctx context.Context, subject string) (uint64, error) {
	last, err := s.last(ctx, alertStream, subject)
	if last == nil {
		return 0, err
	}
	return last.Sequence, err
}
