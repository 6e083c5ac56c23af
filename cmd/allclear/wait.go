package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) waitCommand() *cobra.Command {
	var naming targetFlags
	var terms policyFlags
	cmd := &cobra.Command{
		Use:               "wait TARGET",
		Short:             "Wait on a drain that something else runs, changing nothing",
		Example:           "  kubectl drain NAME & allclear wait node/NAME && switch-off NAME",
		ValidArgsFunction: completeKinds,
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := terms.request()
			if err != nil {
				return err
			}
			request.Target, err = a.oneTarget(args, &naming)
			if err != nil {
				return err
			}
			s, err := a.connect(cmd.Context(), observing)
			if err != nil {
				return err
			}
			for deadline := time.Now().Add(time.Duration(request.Timeout)); ; {
				reply, err := a.open(cmd.Context(), s, request)
				if err != nil {
					return err
				}
				err = a.follow(cmd.Context(), s, request, reply, render.NewProgress(a.stderr))
				if !errors.Is(err, errShortchanged) {
					return err
				}
				render.Linef(a.stderr, "%v", err)
				if request.Timeout > 0 {
					request.Timeout = events.Duration(max(time.Until(deadline), time.Millisecond))
				}
			}
		},
	}
	naming.register(cmd.Flags())
	terms.register(cmd.Flags(), observing)
	return cmd
}
