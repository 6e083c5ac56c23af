package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

func streamConfigs(replicas int) []jetstream.StreamConfig {
	var outcomes []string
	for _, state := range []events.State{events.Complete, events.TimedOut, events.Cancelled, events.Failed} {
		outcomes = append(outcomes, "drain."+string(state)+".>")
	}
	configs := []jetstream.StreamConfig{
		{Name: logStream, Subjects: []string{logPrefix + "*"}, RePublish: &jetstream.RePublish{
			// Unlike a plain subscription to the log, this fires only for what was stored.
			Source: logPrefix + ">", Destination: storedPrefix + ">", HeadersOnly: true,
		}},
		{Name: claimStream, Subjects: []string{claimPrefix + ">"}},
		{Name: events.OutcomeStream, Subjects: outcomes},
	}
	for i := range configs {
		config := &configs[i]
		config.Storage = jetstream.FileStorage
		config.Discard = jetstream.DiscardNew
		config.AllowDirect = true
		config.Replicas = replicas
	}
	return configs
}

// Prepare creates the streams that are missing, and refuses any that could lose or invent an event.
func (s *Store) Prepare(ctx context.Context, replicas int) error {
	if version := s.conn.ConnectedServerVersion(); version != "" && semver.Compare(semver.MajorMinor("v"+version), "v"+oldestServer) < 0 {
		return port.Permanent(errOldServer(version))
	}
	s.replicas.Store(int32(replicas))
	for _, want := range streamConfigs(replicas) {
		have, err := s.makeIfMissing(ctx, want)
		if err != nil {
			return err
		}
		if fault := unsafeSetting(have, want); fault != "" {
			return &UnsafeError{Stream: want.Name, Fault: fault}
		}
	}
	for _, bucket := range []string{statusBucket, serviceBucket} {
		if err := s.prepareBucket(ctx, jetstream.KeyValueConfig{Bucket: bucket, Replicas: replicas}); err != nil {
			return err
		}
	}
	if err := s.outrunTraces(ctx); err != nil {
		return err
	}
	epoch, err := s.Epoch(ctx)
	if errors.Is(err, port.ErrUnreadable) {
		return nil // a rebuild must still be able to start
	}
	if epoch != "" || err != nil {
		return err
	}
	return s.Invalidate(ctx)
}

// oldestServer is the first NATS with batched direct gets.
const oldestServer = "2.11"

func errOldServer(version string) error {
	return fmt.Errorf("the NATS server is version %s, and allclear needs %s or later", version, oldestServer)
}

func (s *Store) prepareBucket(ctx context.Context, config jetstream.KeyValueConfig) error {
	_, err := ask(ctx, s, s.js.KeyValue, config.Bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		_, err = ask(ctx, s, s.js.CreateKeyValue, config)
	}
	if err != nil {
		return fmt.Errorf("bucket %s: %w", config.Bucket, err)
	}
	return nil
}

// UnsafeError is a stream whose settings could lose or invent an event.
type UnsafeError struct{ Stream, Fault string }

func (e *UnsafeError) Error() string { return "stream " + e.Stream + " is unsafe: " + e.Fault }

func unsafeSetting(have, want jetstream.StreamConfig) string {
	canFill := have.MaxBytes > 0 || have.MaxMsgs > 0
	copiesAnother := have.Mirror != nil || len(have.Sources) > 0
	altersMessages := have.AllowRollup || have.SubjectTransform != nil
	switch {
	case have.Storage != jetstream.FileStorage:
		return "it is kept in memory; use file storage"
	case have.Retention != jetstream.LimitsPolicy:
		return "its retention deletes what is consumed; use limits retention"
	case have.MaxAge != 0 || have.AllowMsgTTL:
		return "its messages can expire; remove the maximum age, and use serve --retain"
	case have.MaxMsgsPerSubject > 0:
		return "it limits messages per subject; remove the limit"
	case have.Discard != jetstream.DiscardNew && canFill:
		return "it discards old messages when full; set discard to new"
	case have.PersistMode == jetstream.AsyncPersistMode:
		return "it acknowledges writes before they are persisted; use the default persist mode"
	case altersMessages || have.NoAck || copiesAnother:
		return "it allows rollups, sends no acknowledgements, rewrites subjects or copies another stream"
	case have.Replicas < want.Replicas:
		return fmt.Sprintf("it has %d replicas, and %d are wanted", have.Replicas, want.Replicas)
	case !slices.Equal(slices.Sorted(slices.Values(have.Subjects)), slices.Sorted(slices.Values(want.Subjects))):
		return fmt.Sprintf("its subjects are %v, and must be %v", have.Subjects, want.Subjects)
	case !have.AllowDirect || !republishes(have, want.RePublish):
		return "its direct get or republish setting was changed"
	}
	return ""
}

func republishes(have jetstream.StreamConfig, want *jetstream.RePublish) bool {
	if want == nil {
		return true
	}
	return have.RePublish != nil && *have.RePublish == *want
}

// ensure makes streams at their first use, so that a command which needs none of them pays nothing.
func (s *Store) ensure(ctx context.Context, configs ...jetstream.StreamConfig) error {
	for _, config := range configs {
		if _, known := s.ensured.Load(config.Name); known {
			continue
		}
		config.Storage = jetstream.FileStorage
		config.AllowDirect = true
		config.Replicas = int(s.replicas.Load())
		have, err := s.makeIfMissing(ctx, config)
		if err != nil {
			return err
		}
		if fault := unsafeSetting(have, config); fault != "" && config.Name == rollLogStream {
			return &UnsafeError{Stream: config.Name, Fault: fault}
		}
		s.ensured.Store(config.Name, true)
	}
	return nil
}

// makeIfMissing returns the settings that the stream has.
func (s *Store) makeIfMissing(ctx context.Context, want jetstream.StreamConfig) (jetstream.StreamConfig, error) {
	stream, err := ask(ctx, s, s.js.Stream, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = ask(ctx, s, s.js.CreateStream, want)
	}
	if err != nil {
		return jetstream.StreamConfig{}, classify(fmt.Errorf("stream %s: %w", want.Name, err))
	}
	return stream.CachedInfo().Config, nil
}
