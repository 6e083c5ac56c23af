package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) cancelCommand() *cobra.Command {
	var naming targetFlags
	var reason string
	cmd := &cobra.Command{
		Use:               "cancel ID|TARGET",
		Short:             "End an open drain; the target stays closed until restore",
		Example:           `  allclear cancel node/NAME`,
		ValidArgsFunction: a.completeDrains(),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			s, id, err := a.locate(ctx, args, &naming, acting)
			if err != nil {
				return err
			}
			instruction := wire.Instruction{ID: id, Cancel: &events.Statement{By: remote.Self(), Reason: reason}}
			reply, err := s.service.Tell(ctx, instruction)
			if err != nil {
				return err
			}
			for _, note := range reply.Notes {
				render.Linef(a.stderr, "%s", note)
			}
			return a.printCurrent(ctx, s, id)
		},
	}
	naming.register(cmd.Flags())
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the log")
	return cmd
}

func (a *app) printCurrent(ctx context.Context, s *session, id string) error {
	j, err := s.load(ctx, id)
	if err != nil {
		return err
	}
	return a.printVerdict(j.Drain.Verdict())
}
