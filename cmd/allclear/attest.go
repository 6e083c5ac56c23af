package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) attestCommand() *cobra.Command {
	var naming targetFlags
	var reason, workload string
	cmd := &cobra.Command{
		Use:     "attest ID|TARGET --reason TEXT",
		Short:   "Vouch that a drain's unreachable machine is off, or that a lost task has gone",
		Example: `  allclear attest node/NAME --reason "its console shows it powered off"`,
		Long: `Vouch that a drain's unreachable machine is off. Your name and reason go into the log.
It counts only while the machine is unreachable, and a later heartbeat voids it.
If a node has lost track of a process, --workload vouches that you have seen that process gone, and the node may be up.
Exit code 0 says that it was recorded; gate on drain or wait.`,
		ValidArgsFunction: a.completeDrains(),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if strings.TrimSpace(reason) == "" {
				return wire.Usagef("--reason must say how you know that the machine is off, or the task has gone")
			}
			s, id, err := a.locate(ctx, args, &naming, observing)
			if err != nil {
				return err
			}
			instruction := wire.Instruction{ID: id, Attest: &events.Statement{By: remote.Self(), Reason: reason, Workload: workload}}
			reply, err := s.service.Tell(ctx, instruction)
			if errors.Is(err, engine.ErrNothingToAttest) {
				// The log may be out of date, if no command was attached when the node went.
				a.attendBriefly(ctx, s, id, time.Second)
				reply, err = s.service.Tell(ctx, instruction)
			}
			if err != nil {
				return err
			}
			a.printNotes(reply)
			a.attendBriefly(ctx, s, id, 5*time.Second)
			return a.printCurrent(ctx, s, id)
		},
	}
	naming.register(cmd.Flags())
	cmd.Flags().StringVar(&reason, "reason", "", "how you know that the machine is off, or the task has gone")
	cmd.Flags().StringVar(&workload, "workload", "", "the lost workload, as its blocker names it; vouches for it alone, and never for a machine")
	return cmd
}

func (a *app) attendBriefly(ctx context.Context, s *session, id string, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if _, err := s.attend(ctx, id, func(*journal.Journal, error) {}); err != nil && ctx.Err() == nil {
		render.Linef(a.stderr, "cannot look at the cluster: %v", err)
	}
}
