// Command allclear tells you when a drain is really over, and how it knows.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/render"
)

// exitCode ends the program with that code. Whoever returns one has already said why.
type exitCode int

const (
	exitError       exitCode = 1
	exitUsage       exitCode = 2
	exitTimedOut    exitCode = 3
	exitCancelled   exitCode = 4
	exitFailed      exitCode = 5
	exitOpen        exitCode = 6
	exitInterrupted exitCode = 130
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// exitFor is nil only for a complete drain.
func exitFor(state events.State) error {
	switch state {
	case events.Complete:
		return nil
	case events.TimedOut:
		return exitTimedOut
	case events.Cancelled:
		return exitCancelled
	case events.Failed:
		return exitFailed
	default:
		return exitOpen
	}
}

func main() { os.Exit(int(run())) }

func run() exitCode {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if os.Getenv(port.GuardPodVariable) != "" {
		<-ctx.Done()
		return 0
	}
	// allclear buffers no write, so the client's own words for this would mislead.
	nats.ErrReconnectBufExceeded = errors.New("the connection to NATS is down, as while allclear serve restarts")
	app := &app{stdout: os.Stdout, stderr: os.Stderr}
	defer app.close()
	root := app.root()
	root.SetArgs(bareVersion(os.Args[1:]))
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if code, explained := errors.AsType[exitCode](err); explained {
		return code
	}
	if ctx.Err() != nil {
		return exitInterrupted
	}
	render.Linef(app.stderr, "allclear: %v", err)
	if !app.started || errors.As(err, new(*wire.UsageError)) {
		return exitUsage
	}
	return exitError
}
