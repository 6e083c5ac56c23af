package jetstream_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port/storetest"
	"github.com/allclear-io/allclear/internal/store/embedded"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a store on so many servers on loopback.
func start(t *testing.T, count int) (*jetstream.Store, natsjs.JetStream) {
	t.Helper()
	var routes []*url.URL
	var reserved []net.Listener
	for range count { // each server must know the others' ports before it starts
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		routes, reserved = append(routes, &url.URL{Scheme: "nats", Host: listener.Addr().String()}), append(reserved, listener)
	}
	var running *server.Server
	for i, listener := range reserved {
		options := &server.Options{ServerName: fmt.Sprint("s", i), Host: "127.0.0.1", Port: server.RANDOM_PORT, StoreDir: t.TempDir()}
		if must(t, listener.Close()); count > 1 {
			options.Routes, options.Cluster = routes, server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port}
		}
		started, err := embedded.Start(options, zerolog.Nop())
		must(t, err)
		t.Cleanup(func() { embedded.Stop(started) })
		running = started
	}
	conn, err := nats.Connect(running.ClientURL())
	must(t, err)
	t.Cleanup(conn.Close)
	store, err := jetstream.New(conn)
	must(t, err)
	for deadline := time.Now().Add(time.Minute); ; {
		err := journal.Retry(t.Context(), func() error { return store.Prepare(t.Context(), count) })
		if err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
	js, err := natsjs.New(conn)
	must(t, err)
	return store, js
}

func TestContract(t *testing.T) {
	for name, servers := range map[string]int{"one server": 1, "three servers": 3} {
		t.Run(name, func(t *testing.T) {
			store, js := start(t, servers)
			storetest.Run(t, storetest.Subject{Store: store, Outcomes: func() int {
				stream, err := js.Stream(t.Context(), events.OutcomeStream)
				if err != nil {
					return -1
				}
				return int(stream.CachedInfo().State.Msgs)
			}})
		})
	}
}

func TestUnsafeStreamsAreRefused(t *testing.T) {
	store, js := start(t, 1)
	ctx := t.Context()
	stream, err := js.Stream(ctx, "ALLCLEAR_LOG")
	must(t, err)
	for name, change := range map[string]func(*natsjs.StreamConfig){
		"age":         func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour },
		"discard old": func(c *natsjs.StreamConfig) { c.MaxBytes, c.Discard = 1<<30, natsjs.DiscardOld },
		"per subject": func(c *natsjs.StreamConfig) { c.MaxMsgsPerSubject = 10 },
	} {
		config := stream.CachedInfo().Config
		change(&config)
		_, err := js.UpdateStream(ctx, config)
		must(t, err)
		if err := store.Prepare(ctx, 1); !errors.As(err, new(*jetstream.UnsafeError)) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnOldServerIsRefusedByName(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		fmt.Fprint(client, `INFO {"version":"2.10.29","headers":true,"max_payload":1048576}`+"\r\n")
		for lines := bufio.NewScanner(client); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(client, "PONG\r\n")
			}
		}
	}()
	conn, err := nats.Connect(listener.Addr().String())
	must(t, err)
	defer conn.Close()
	store, err := jetstream.New(conn)
	must(t, err)
	if err := store.Prepare(t.Context(), 1); err == nil || err.Error() != "the NATS server is version 2.10.29, and allclear needs 2.11 or later" {
		t.Fatal(err)
	}
}
