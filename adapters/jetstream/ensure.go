package jetstream

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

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
