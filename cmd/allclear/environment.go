package main

import (
	"os"
	"slices"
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
func readEnvironment(cmd *cobra.Command) error {
	if cmd.Name() == "serve" {
		return fromEnvironment(cmd.Flags())
	}
	return fromEnvironment(cmd.Root().PersistentFlags())
}

// idleVariables returns those that are set in vain: each names a flag of this command that takes none, or of drain,
// which no command reads from a variable.
func idleVariables(cmd *cobra.Command) (idle []string) {
	serve, _, _ := cmd.Root().Find([]string{"serve"}) // both exist
	drain, _, _ := cmd.Root().Find([]string{"drain"})
	note := func(flag *pflag.Flag) {
		name := variableOf(flag)
		isForHooks := name == "ALLCLEAR_TARGET"
		if os.Getenv(name) != "" && !isForHooks && !slices.Contains(idle, name) {
			idle = append(idle, name)
		}
	}
	if cmd != serve && cmd.HasParent() {
		cmd.LocalFlags().VisitAll(note)
	}
	drain.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if serve.Flags().Lookup(flag.Name) == nil {
			note(flag)
		}
	})
	return idle
}

func (a *app) warnOfIdleVariables(cmd *cobra.Command) {
	if cmd.Hidden { // the shell is completing a word
		return
	}
	for _, name := range idleVariables(cmd) {
		if cmd.Name() == "serve" {
			a.log.Warn().Msg(name + " has no effect on serve")
		} else {
			render.Linef(a.stderr, "warning: %s has no effect on %s; give it as a flag", name, cmd.Name())
		}
	}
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
