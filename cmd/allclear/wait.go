package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) waitCommand() *cobra.Command {
	var naming targetFlags
	var terms policyFlags
	cmd := &cobra.Command{
		Use:               "wait TARGET",
		Short:             "Wait on a drain that something else runs, changing nothing",
		Example:           "  kubectl drain NAME & allclear wait node/NAME && switch-off NAME",
		ValidArgsFunction: a.completeTargets(),
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := terms.request()
			if err != nil {
				return err
			}
			request.Target, err = a.oneTarget(args, &naming)
			if err != nil {
				return err
			}
			return a.wait(cmd.Context(), request)
		},
	}
	naming.register(cmd.Flags())
	terms.register(cmd.Flags(), observing)
	return cmd
}

// wait asks again, within the same --timeout, if a drain completes without one of this command's gates.
func (a *app) wait(ctx context.Context, request wire.Request) error {
	s, err := a.connect(ctx, observing)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(time.Duration(request.Timeout))
	for {
		reply, err := a.open(ctx, s, request)
		if err != nil {
			return err
		}
		err = a.follow(ctx, s, request, reply, render.NewProgress(a.stderr))
		if !errors.Is(err, errShortchanged) {
			return err
		}
		render.Linef(a.stderr, "%v", err)
		if request.Timeout > 0 {
			request.Timeout = events.Duration(max(time.Until(deadline), time.Millisecond))
		}
	}
}
