package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/access"
)

func (a *app) natsConfigCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:     "nats-config --users FILE",
		Short:   "Print the accounts that give an external NATS cluster the same rights as the embedded server",
		Example: `  allclear nats-config --users users.yaml > accounts.conf`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if path == "" {
				return wire.Usagef("give --users FILE")
			}
			users, err := access.Load(path)
			if err == nil {
				_, err = fmt.Fprint(a.stdout, access.NATSConfig(users))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&path, "users", "", "file of users and their rights")
	return cmd
}
