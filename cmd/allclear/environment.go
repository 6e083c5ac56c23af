package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/render"
)

func variableOf(flag *pflag.Flag) string {
	return "ALLCLEAR_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// readEnvironment fills the global flags from their variables, and all of a service's.
func (a *app) readEnvironment(cmd *cobra.Command) error {
	if cmd.Name() == "serve" {
		return fromEnvironment(cmd.Flags())
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		name := variableOf(flag)
		isForHooks := name == "ALLCLEAR_TARGET"
		if os.Getenv(name) != "" && !flag.Changed && !isForHooks {
			render.Linef(a.stderr, "warning: %s has no effect on %s; give --%s", name, cmd.Name(), flag.Name)
		}
	})
	return fromEnvironment(cmd.Root().PersistentFlags())
}

// fromEnvironment fills each flag that was not given from its variable.
func fromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		value := os.Getenv(variableOf(flag))
		if value == "" || flag.Changed || err != nil {
			return
		}
		err = flags.Set(flag.Name, value)
		if err != nil {
			err = wire.Usagef("%s: %v", variableOf(flag), err)
		}
	})
	return err
}
