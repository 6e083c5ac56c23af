package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/allclear-io/allclear/internal/hook"
)

const proc = "/proc"

func prestop(dir string, args []string) error {
	// A kubelet that restarts closes the hook's stdout, which must not end it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	p, err := parsePreStop(args)
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	p.Dir, p.Proc, p.Log = dir, proc, logDestination()
	if err != nil {
		if p.Log != os.Stdout {
			fmt.Fprintln(p.Log, "allclear-hook:", err)
		}
		return fmt.Errorf("%w; %w", err, errUsage)
	}
	return p.Run(ctx)
}

func parsePreStop(args []string) (p hook.PreStop, err error) {
	flags := flag.NewFlagSet("prestop", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&p.Name, "name", "", "")
	peers := flags.String("peers", "", "")
	flags.StringVar(&p.JobsDir, "jobs-dir", "/var/vcap/jobs", "")
	flags.StringVar(&p.Job, "job", "", "")
	flags.DurationVar(&p.Timeout, "timeout", 0, "")
	flags.DurationVar(&p.Arrival, "arrival", 5*time.Second, "")
	flags.StringVar(&p.TerminationLog, "termination-log", "/dev/termination-log", "")
	if err := flags.Parse(args); err != nil {
		return p, err
	}
	p.Peers, p.Command = strings.Fields(strings.ReplaceAll(*peers, ",", " ")), flags.Args()
	switch before := len(args) - len(p.Command) - 1; {
	case p.Timeout < 0 || p.Arrival < 0:
		return p, errors.New("--timeout and --arrival cannot be negative")
	case len(p.Command) > 0 && (before < 0 || args[before] != "--"):
		return p, fmt.Errorf("unexpected %q: a command goes after --", p.Command[0])
	case len(p.Command) > 0 && p.Job != "":
		return p, errors.New("give --job or a command, not both")
	}
	return p, nil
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
