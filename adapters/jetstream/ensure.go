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
		config.Storage, config.AllowDirect, config.Replicas = jetstream.FileStorage, true, int(s.replicas.Load())
		stream, err := s.js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			stream, err = s.js.CreateStream(ctx, config)
		}
		if err != nil {
			return classify(fmt.Errorf("stream %s: %w", config.Name, err))
		}
		if fault := unsafeSetting(stream.CachedInfo().Config, config); fault != "" && config.Name == rollLogStream {
			return &UnsafeError{Stream: config.Name, Fault: fault}
		}
		s.ensured.Store(config.Name, true)
	}
	return nil
}
