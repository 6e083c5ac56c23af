package main

import (
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
)

func (a *app) restoreCommand() *cobra.Command {
	var naming targetFlags
	cmd := &cobra.Command{
		Use:               "restore TARGET...",
		Short:             "Undo allclear's own cordon, ineligibility or scaling, and nobody else's",
		Example:           `  allclear restore node/NAME`,
		ValidArgsFunction: a.completeTargets(),
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := a.targets(args, &naming)
			if err != nil {
				return err
			}
			s, err := a.connect(cmd.Context(), acting)
			if err != nil {
				return err
			}
			for _, target := range targets {
				reply, err := s.service.Restore(cmd.Context(), wire.Request{Target: target, By: remote.Self()})
				if err != nil {
					return err
				}
				a.printNotes(reply)
			}
			return nil
		},
	}
	naming.register(cmd.Flags())
	return cmd
}
