package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/wire"
)

func (a *app) drainCommand() *cobra.Command {
	var naming targetFlags
	var terms policyFlags
	var dryRun string
	cmd := &cobra.Command{
		Use:   "drain TARGET...",
		Short: "Ask the workloads to stop, then wait until they have",
		Long: `Ask the workloads to stop, then wait until they have. It exits 0 only when all are proven stopped.

Ctrl-C detaches, and the same command resumes. Several targets drain in order.`,
		Example:           "  allclear drain node/NAME && switch-off NAME",
		ValidArgsFunction: completeKinds,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			request, err := terms.request()
			if err != nil {
				return err
			}
			predictOnly, err := parseDryRun(dryRun)
			if err != nil {
				return err
			}
			targets, err := a.targets(args, &naming)
			if err != nil {
				return err
			}
			s, err := a.connect(ctx, acting)
			if err != nil {
				return err
			}
			if predictOnly || len(targets) > 1 {
				if err := a.vetAll(ctx, s, request, targets, predictOnly); err != nil || predictOnly {
					return err
				}
			}
			for _, request.Target = range targets {
				receipt, err := a.open(ctx, s, request)
				if err == nil {
					err = a.follow(ctx, s, request, receipt, render.NewProgress(a.stderr))
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
	naming.register(cmd.Flags())
	terms.register(cmd.Flags(), acting)
	cmd.Flags().StringVar(&dryRun, "dry-run", "none", "say what would be done, and change nothing: none, client or server")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	return cmd
}

func parseDryRun(value string) (bool, error) {
	switch value {
	case "none", "false":
		return false, nil
	case "client", "server", "true":
		return true, nil
	}
	return false, wire.Usagef("--dry-run %q: use none, client or server", value)
}

// vetAll makes every target's refusals come before any target is changed.
func (a *app) vetAll(ctx context.Context, s *session, request wire.Request, targets []events.Target, show bool) error {
	for _, request.Target = range targets {
		forecast, err := s.service.Check(ctx, request)
		if err == nil {
			err = engine.Refusal(forecast)
		}
		if err == nil && show {
			err = a.printForecast(forecast)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printForecast(forecast wire.Forecast) error {
	if a.output == formatJSON {
		return render.JSON(a.stdout, forecast)
	}
	render.Forecast(a.stdout, forecast)
	return nil
}
