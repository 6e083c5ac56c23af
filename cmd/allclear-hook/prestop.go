package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/allclear-io/allclear/internal/hook"
)

const (
	proc           = "/proc"
	defaultArrival = 5 * time.Second
)

func prestop(dir string, args []string) error {
	// A kubelet that restarts closes the hook's stdout, which must not end it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	p, err := parsePreStop(args)
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	p.Dir = dir
	p.Proc = proc
	p.Log = logDestination()
	p.Misuse = err
	err = p.Run(ctx)
	if p.Misuse != nil {
		return fmt.Errorf("%w; %w", err, errUsage)
	}
	return err
}

// parsePreStop also returns all that it could make of bad arguments, since the container stops either way.
func parsePreStop(args []string) (p hook.PreStop, err error) {
	flags := flag.NewFlagSet("prestop", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&p.Name, "name", "", "")
	peers := flags.String("peers", "", "")
	flags.StringVar(&p.JobsDir, "jobs-dir", "/var/vcap/jobs", "")
	flags.StringVar(&p.Job, "job", "", "")
	flags.DurationVar(&p.Timeout, "timeout", 0, "")
	flags.DurationVar(&p.Arrival, "arrival", defaultArrival, "")
	flags.StringVar(&p.TerminationLog, "termination-log", "/dev/termination-log", "")
	if i := slices.Index(args, "--"); i >= 0 {
		p.Command = args[i+1:]
		args = args[:i]
	}
	err = parsePastFaults(flags, args)
	p.Peers = strings.Fields(strings.ReplaceAll(*peers, ",", " "))
	err = cmp.Or(err, misuse(p))
	if err != nil && p.Arrival <= 0 {
		p.Arrival = defaultArrival
	}
	return p, err
}

// parsePastFaults steps over each bad argument, and returns the first fault.
func parsePastFaults(flags *flag.FlagSet, args []string) (first error) {
	for len(args) > 0 {
		fault := flags.Parse(args)
		rest := flags.Args()
		stray := fault == nil && len(rest) > 0
		if stray {
			fault = fmt.Errorf("unexpected %q: a command goes after --", rest[0])
		}
		if stray || len(rest) == len(args) {
			rest = rest[1:]
		}
		args = rest
		first = cmp.Or(first, fault)
	}
	return first
}

func misuse(p hook.PreStop) error {
	if p.Timeout < 0 || p.Arrival < 0 {
		return errors.New("--timeout and --arrival cannot be negative")
	}
	if len(p.Command) > 0 && p.Job != "" {
		return errors.New("give --job or a command, not both")
	}
	return nil
}

// logDestination borrows another process's stdout only in a pod, where that is the container's log.
func logDestination() io.Writer {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return os.Stdout
	}
	file, err := hook.OpenContainerLog(proc)
	if err != nil {
		fmt.Fprintln(os.Stderr, "allclear-hook: output will not reach kubectl logs:", err)
		return os.Stdout
	}
	return file
}
