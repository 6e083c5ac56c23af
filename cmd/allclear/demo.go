package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/remote"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/source"
	"github.com/allclear-io/allclear/internal/wire"
	"github.com/allclear-io/allclear/testharness"
)

func (a *app) demoCommand() *cobra.Command {
	var speed float64
	cmd := &cobra.Command{
		Use:       "demo [RECORDING...]",
		Short:     "Play recordings of real drains through the real pipeline; needs no cluster",
		ValidArgs: testharness.Recordings(),
		RunE: func(cmd *cobra.Command, names []string) error {
			if !(speed > 0) {
				return wire.Usagef("--speed must be above zero")
			}
			if len(names) == 0 {
				names = []string{"sidecar", "force-deleted", "budget"}
			}
			server, err := testharness.StartServer()
			if err != nil {
				return err
			}
			a.closers = append(a.closers, server.Close)
			conn, _, err := remote.Dial(server.URL())
			if err != nil {
				return err
			}
			a.closers = append(a.closers, conn.Close)
			render.Linef(a.stderr, "These are recordings of real drains, played at %gx through embedded JetStream, "+
				"the state machine and a subscriber. No cluster is touched.", speed)
			for _, name := range names {
				if err := a.playRecording(cmd.Context(), conn, name, speed); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().Float64Var(&speed, "speed", 10, "how many times faster than life to play")
	return cmd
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
	fmt.Fprintf(a.stderr, "\nrecording %q\n", name)
	progress, last := render.NewLines(a.stderr, ""), log[0].At
	verdict, err := (&engine.Engine{Store: store}).Play(ctx, log, func(j *journal.Journal, next events.Event) {
		if next.At.After(last) {
			progress.Update(j.Drain.Verdict())
			source.Pause(ctx, time.Duration(float64(next.At.Sub(last))/speed))
			last = next.At
		}
	})
	if err != nil {
		return err
	}
	progress.Update(verdict)
	render.Verdict(a.stderr, verdict, verdict.UpdatedAt)
	for {
		msg, err := subscriber.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		if msg.Subject == verdict.Subject {
			if a.output == formatText {
				render.Linef(a.stdout, "the subscriber received %s", msg.Subject)
			}
			return render.JSON(a.stdout, json.RawMessage(msg.Data))
		}
	}
}
