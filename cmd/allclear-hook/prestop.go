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
		args, p.Command = args[:i], args[i+1:]
	}
	for len(args) > 0 {
		fault := flags.Parse(args)
		before := len(args)
		args = flags.Args()
		if fault == nil && len(args) > 0 {
			fault = fmt.Errorf("unexpected %q: a command goes after --", args[0])
			args = args[1:]
		} else if len(args) == before {
			args = args[1:]
		}
		err = cmp.Or(err, fault)
	}
	p.Peers = strings.Fields(strings.ReplaceAll(*peers, ",", " "))
	switch {
	case p.Timeout < 0 || p.Arrival < 0:
		err = cmp.Or(err, errors.New("--timeout and --arrival cannot be negative"))
	case len(p.Command) > 0 && p.Job != "":
		err = cmp.Or(err, errors.New("give --job or a command, not both"))
	}
	if err != nil && p.Arrival <= 0 {
		p.Arrival = defaultArrival
	}
	return p, err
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
