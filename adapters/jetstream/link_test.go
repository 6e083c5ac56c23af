package jetstream

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natstest "github.com/nats-io/nats-server/v2/test"
	"github.com/nats-io/nats.go"
)

// dropping returns a store whose server answers each request by ending the connection.
func dropping(t *testing.T) *Store {
	t.Helper()
	running := natstest.RunServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, NoSystemAccount: true})
	t.Cleanup(running.Shutdown)
	connect := func() *nats.Conn {
		conn, err := nats.Connect(running.ClientURL(), nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.Close)
		return conn
	}
	conn, taker := connect(), connect()
	_, subscribing := taker.Subscribe(">", func(*nats.Msg) {
		if id, err := conn.GetClientID(); err == nil {
			_ = running.DisconnectClientByID(id) // it may have gone already
		}
	})
	store, err := New(conn)
	if err := errors.Join(subscribing, err, taker.Flush()); err != nil {
		t.Fatal(err)
	}
	return store
}

func TestARequestEndsWithItsConnection(t *testing.T) {
	ctx := t.Context()
	for name, request := range map[string]func(*Store) error{
		"making streams": func(s *Store) error { return s.Prepare(ctx, 1) },
		"a read":         func(s *Store) error { _, err := s.Epoch(ctx); return err },
		"a write":        func(s *Store) error { _, err := s.Append(ctx, "id", 0, []byte("{}")); return err },
		"a purge":        func(s *Store) error { return s.purge(ctx, logStream) },
	} {
		t.Run(name, func(t *testing.T) {
			if err := request(dropping(t)); !errors.Is(err, errDropped) {
				t.Fatalf("got %v", err)
			}
		})
	}
}
