package main

import (
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) checkCommand() *cobra.Command {
	var flags drainFlags
	cmd := &cobra.Command{
		Use:               "check TARGET...",
		Short:             "Predict what would block a drain, changing nothing",
		Long:              "Predict what would block a drain with these flags, changing nothing and running no hook. It exits 6 if something would.",
		ValidArgsFunction: completeKinds,
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := a.newRoll(cmd.Context(), args, &flags, observing)
			if err != nil {
				return err
			}
			var outcome error
			for i := range r.Targets {
				forecast, err := r.Rehearse(cmd.Context(), i)
				if err == nil {
					err = a.printForecast(forecast)
				}
				if err != nil {
					return err
				}
				if forecast.WouldBlock() {
					outcome = exitOpen
				}
			}
			return outcome
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func (a *app) printForecast(forecast wire.Forecast) error {
	if a.output == formatJSON {
		return render.JSON(a.stdout, forecast)
	}
	render.Forecast(a.stdout, forecast)
	return nil
}
