package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) checkCommand() *cobra.Command {
	var flags drainFlags
	var allNamespaces bool
	cmd := &cobra.Command{
		Use:   "check (TARGET... | -n NAMESPACE | -A)",
		Short: "Predict what would block a drain, and who it would hurt",
		Long: `Rehearse a drain with these flags, changing nothing and running no hook. It exits 6 if something would block it.

With no target, it judges each application in a namespace, or in all, against the drain of any one node.
It then exits 6 if one would have an outage, be cut off, or block the drain.`,
		Example: `  allclear check node/NAME --gentle
  allclear check -n shop`,
		ValidArgsFunction: a.completeTargets(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			hasTarget := len(a.targetArgs) > 0 || flags.naming.selector != ""
			switch {
			case hasTarget && allNamespaces:
				return wire.Usagef("-A judges applications, and takes no target")
			case hasTarget:
				return a.checkTargets(cmd.Context(), a.targetArgs, &flags)
			case allNamespaces:
				return a.checkApplications(cmd.Context(), "", &flags)
			case *a.kube.Namespace != "":
				return a.checkApplications(cmd.Context(), *a.kube.Namespace, &flags)
			}
			return wire.Usagef("name a target, such as node/NAME, or give -n NAMESPACE or -A to judge applications")
		},
	}
	flags.register(cmd.Flags())
	takeSettings(cmd)
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "with no target: judge the applications of all namespaces")
	return cmd
}

func (a *app) checkTargets(ctx context.Context, args []string, flags *drainFlags) (outcome error) {
	r, err := a.newRoll(ctx, args, flags, observing)
	if err != nil {
		return err
	}
	for i := range r.Targets {
		forecast, err := r.Rehearse(ctx, i)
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
}

func (a *app) printForecast(forecast wire.Forecast) error {
	if a.output == formatJSON {
		return render.JSON(a.stdout, forecast)
	}
	render.Forecast(a.stdout, forecast)
	return nil
}

// checkApplications takes a namespace, or "" for all.
func (a *app) checkApplications(ctx context.Context, namespace string, flags *drainFlags) error {
	if flags.naming.podSelector != "" {
		return wire.Usagef("--pod-selector needs a node")
	}
	plan, err := flags.checked()
	if err != nil {
		return err
	}
	request := plan.Request
	request.Survey = true
	request.Target = events.Target{Kind: events.KindNode, Namespace: namespace}
	service, err := a.predictor(ctx)
	if err != nil {
		return err
	}
	forecast, err := service.Predict(ctx, request)
	if err != nil {
		return err
	}
	return a.printSurvey(forecast.Survey)
}

// predictor opens no data folder, which a pipeline may not have.
func (a *app) predictor(ctx context.Context) (wire.Service, error) {
	if a.server == "" {
		return &engine.Engine{Cluster: a.cluster, Adapter: a.adapter}, nil
	}
	s, err := a.connect(ctx, observing)
	if err != nil {
		return nil, err
	}
	return s.service, nil
}

func (a *app) printSurvey(survey wire.Survey) error {
	for _, note := range survey.Unread {
		render.Linef(a.stderr, "note: %s", note)
	}
	if a.output != formatJSON {
		render.Survey(a.stdout, survey.Rows)
	} else if err := render.JSON(a.stdout, append([]wire.Survival{}, survey.Rows...)); err != nil {
		return err
	}
	if slices.ContainsFunc(survey.Rows, func(row wire.Survival) bool { return row.Outcome.Hurts() }) {
		return exitOpen
	}
	return nil
}
