package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/internal/text/when"
)

// withDays is a duration flag that also takes days and weeks.
type withDays struct{ pflag.Value }

func (d withDays) Set(text string) error {
	if _, err := time.ParseDuration(text); err == nil {
		return d.Value.Set(text)
	}
	duration, err := when.Duration(text)
	if err != nil {
		return err
	}
	return d.Value.Set(duration.String())
}

// acceptDays goes through the command, and all below it.
func acceptDays(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() != "duration" {
			return
		}
		flag.Value = withDays{flag.Value}
		if flag.DefValue == "0s" {
			flag.DefValue = "0" // which the help does not show
		}
	})
	for _, sub := range cmd.Commands() {
		acceptDays(sub)
	}
}
