package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/service/web"
	"github.com/allclear-io/allclear/internal/store/memstore"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/testharness"
)

func (a *app) demoCommand() *cobra.Command {
	var speed float64
	var address string
	cmd := &cobra.Command{
		Use:   "demo [RECORDING...]",
		Short: "Play recordings of real drains through the real pipeline; needs no cluster",
		Example: `  allclear demo
  allclear demo guard`,
		ValidArgs: testharness.Recordings(),
		RunE:      func(cmd *cobra.Command, names []string) error { return a.demo(cmd.Context(), names, speed, address) },
	}
	cmd.Flags().Float64Var(&speed, "speed", 10, "how many times faster than life to play")
	cmd.Flags().StringVar(&address, "http", "", "loopback HOST:PORT at which to show the recordings on the web page, until Ctrl-C")
	return cmd
}

// The recordings that are played if none is named.
var (
	terminalDemo = []string{"sidecar", "force-deleted", "budget"}
	pageDemo     = []string{"uncordoned", "budget", "force-deleted", "killed", "sidecar", "nomad-deadline", "nomad-disk"}
)

func (a *app) demo(ctx context.Context, names []string, speed float64, address string) error {
	if speed <= 0 || math.IsNaN(speed) {
		return wire.Usagef("--speed must be above zero")
	}
	listener, err := a.listenForDemo(address)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		names = terminalDemo
		if listener != nil {
			names = pageDemo
		}
	}
	conn, err := a.connectForDemo()
	if err != nil {
		return err
	}
	render.Linef(a.stderr, "These are recordings of real drains, played at %gx through embedded JetStream, "+
		"the state machine and a subscriber. No cluster is touched.", speed)
	play := func() error {
		for _, name := range names {
			if err := a.playRecording(ctx, conn, name, speed); err != nil {
				return err
			}
		}
		return nil
	}
	if listener == nil {
		return play()
	}
	return a.serveDemo(ctx, listener, conn, play)
}

// connectForDemo starts a server whose store ends with the command.
func (a *app) connectForDemo() (*nats.Conn, error) {
	server, err := testharness.StartServer()
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, server.Close)
	conn, _, err := remote.Dial(server.URL())
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, conn.Close)
	return conn, nil
}

// listenForDemo returns nil if no address is given.
func (a *app) listenForDemo(address string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	host, _, err := splitAddress("--http", address)
	if err != nil {
		return nil, err
	}
	if !web.IsLoopback(host) {
		return nil, wire.Usagef("--http %s is beyond loopback, and the demo has no credentials: use 127.0.0.1:PORT", address)
	}
	listener, err := net.Listen("tcp", address)
	if err == nil {
		a.closers = append(a.closers, func() { listener.Close() })
	}
	return listener, err
}

// serveDemo shows the web page while the recordings play, and afterwards until the context ends.
func (a *app) serveDemo(ctx context.Context, listener net.Listener, conn *nats.Conn, play func() error) error {
	store, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "allclear-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	auditor, err := sqlite.Open(filepath.Join(folder, "audit.db"), store)
	if err != nil {
		return err
	}
	defer auditor.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	routes := web.LoopbackOnly(web.Routes(conn, store, auditor, roll.Rolls{Log: journal.NewRolls(memstore.New(), a.cluster)}))
	served := make(chan error, 1)
	go func() {
		served <- web.Serve(ctx, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allclear-Demo", "recordings") // the page then says so
			routes.ServeHTTP(w, r)
		}))
	}()
	render.Linef(a.stderr, "The page is at http://%s/", listener.Addr())
	if err := play(); err != nil {
		return err
	}
	if err := playStalled(ctx, store); err != nil {
		return err
	}
	render.Linef(a.stderr, "One more recording is paused halfway, to show its blocker. See http://%s/ and end with Ctrl-C.", listener.Addr())
	return <-served
}

// playStalled plays a recording up to where a budget holds it, as a new drain that has just got there.
func playStalled(ctx context.Context, store *jetstream.Store) error {
	log, err := testharness.Recording("budget")
	if err != nil {
		return err
	}
	log = log[:slices.IndexFunc(log, func(e events.Event) bool { return e.Type == events.TypeStall })+1]
	log[0].Opened.ID = journal.NewID(time.Now())
	age := time.Since(log[len(log)-1].At)
	for i := range log {
		log[i].At = log[i].At.Add(age)
	}
	_, err = project.Publisher{Store: store}.Play(ctx, log, func(*journal.Journal, events.Event) {})
	return err
}

func (a *app) playRecording(ctx context.Context, conn *nats.Conn, name string, speed float64) error {
	log, err := testharness.Recording(name)
	if err != nil {
		return wire.Usagef("%v", err)
	}
	store, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	subscriber, err := conn.SubscribeSync("drain.>")
	if err != nil {
		return err
	}
	defer func() { _ = subscriber.Unsubscribe() }()
	fmt.Fprintln(a.stderr, "\n"+strings.TrimSuffix(fmt.Sprintf("recording %q: %s", name, stories[name]), ": "))
	progress := render.NewLines(a.stderr, "")
	last := log[0].At
	verdict, err := project.Publisher{Store: store}.Play(ctx, log, func(j *journal.Journal, next events.Event) {
		if next.At.After(last) {
			progress.Update(j.Drain.Verdict())
			pace.Pause(ctx, time.Duration(float64(next.At.Sub(last))/speed))
			last = next.At
		}
	})
	if err != nil {
		return err
	}
	progress.Update(verdict)
	progress.Close()
	render.Verdict(a.stderr, verdict, verdict.UpdatedAt)
	return a.printReceived(ctx, subscriber, verdict.Subject)
}

// printReceived waits until the subscriber gets the subject's announcement.
func (a *app) printReceived(ctx context.Context, subscriber *nats.Subscription, subject string) error {
	for {
		msg, err := subscriber.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		if msg.Subject != subject {
			continue
		}
		if a.output == formatJSON {
			return render.JSON(a.stdout, json.RawMessage(msg.Data))
		}
		render.Linef(a.stdout, "the subscriber received %s", msg.Subject)
		return nil
	}
}
