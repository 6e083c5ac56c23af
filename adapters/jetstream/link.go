package jetstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

// errDropped counts as a timeout, since nobody knows whether the server got the request.
var errDropped error = droppedError{}

type droppedError struct{}

func (droppedError) Error() string { return "the connection dropped before NATS answered" }

func (droppedError) Is(target error) bool { return target == context.DeadlineExceeded }

// link ends the requests whose replies went with a connection, as they do whenever the process that
// owns a data folder exits. nats.go would have them sit out their timeout.
type link struct {
	followed sync.Once
	// current ends when the connection next drops.
	current atomic.Pointer[context.Context]
}

func (l *link) renew() context.CancelFunc {
	ctx, drop := context.WithCancel(context.Background())
	l.current.Store(&ctx)
	return drop
}

func (l *link) follow(conn *nats.Conn) {
	changes := conn.StatusChanged(nats.CONNECTED, nats.RECONNECTING, nats.CLOSED)
	drop := l.renew()
	go func() {
		defer conn.RemoveStatusListener(changes)
		// What is sent during an outage waits in the client, and outlasts a failed try to reconnect.
		for connected := conn.IsConnected(); !conn.IsClosed(); {
			status := <-changes
			if connected && status == nats.RECONNECTING {
				lost := drop
				drop = l.renew()
				lost()
			}
			connected = status == nats.CONNECTED
		}
	}()
}

// linkedContext reports a drop as errDropped, which nobody takes for the caller's own cancellation.
type linkedContext struct{ context.Context }

func (c linkedContext) Err() error {
	if errors.Is(context.Cause(c.Context), errDropped) {
		return errDropped
	}
	return c.Context.Err()
}

func (s *Store) untilDropped(parent context.Context) (context.Context, context.CancelFunc) {
	s.link.followed.Do(func() { s.link.follow(s.conn) })
	ctx, cancel := context.WithCancelCause(parent)
	stop := context.AfterFunc(*s.link.current.Load(), func() { cancel(errDropped) })
	return linkedContext{ctx}, func() { stop(); cancel(nil) }
}

// forRequest ends after requestTimeout, or once no reply can come.
func (s *Store) forRequest(parent context.Context) (context.Context, context.CancelFunc) {
	timed, stop := context.WithTimeout(parent, requestTimeout)
	ctx, cancel := s.untilDropped(timed)
	return ctx, func() { cancel(); stop() }
}

// ask makes one request of the JetStream API.
func ask[Argument, Reply any](ctx context.Context, s *Store, request func(context.Context, Argument) (Reply, error), argument Argument) (Reply, error) {
	ctx, cancel := s.forRequest(ctx)
	defer cancel()
	return request(ctx, argument)
}
