package engine

import (
	"context"

	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Predict implements wire.Service.
func (e *Engine) Predict(ctx context.Context, request wire.Request) (wire.Forecast, error) {
	request.DropIdleDefaults()
	if err := request.Misuse(); err != nil {
		return wire.Forecast{}, err
	}
	if request.Survey {
		return e.survey(ctx, request)
	}
	cluster, resolved, err := e.resolve(ctx, request.Target)
	if err != nil {
		return wire.Forecast{}, err
	}
	request.Policy = e.effective(request)
	forecast, err := predict(ctx, cluster, resolved, request)
	forecast.UID = resolved.UID
	return forecast, err
}

func (e *Engine) survey(ctx context.Context, request wire.Request) (wire.Forecast, error) {
	cluster, err := e.Adapter(request.Target.Kind.Orchestrator())
	if err != nil {
		return wire.Forecast{}, err
	}
	survey, err := cluster.JudgeApplications(ctx, request.Target.Namespace, e.effective(request))
	return wire.Forecast{Target: request.Target, Survey: survey}, err
}

type predictor interface {
	port.Forecaster
	port.Glancer
}

func predict(ctx context.Context, cluster predictor, target port.Resolved, request wire.Request) (wire.Forecast, error) {
	if request.Glance {
		return cluster.Glance(ctx, target, request.Policy, request.Recordless)
	}
	forecast, err := cluster.Forecast(ctx, target, request.Policy)
	if err != nil || request.Rehearsal == nil {
		return forecast, err
	}
	err = cluster.Rehearse(ctx, target, request.Policy, *request.Rehearsal, &forecast)
	if err == nil && request.Policy.Act {
		err = cluster.DryRun(ctx, target, request.Policy, &forecast)
	}
	return forecast, err
}

// Machines implements wire.Service.
func (e *Engine) Machines(ctx context.Context, request wire.Request) ([]wire.Machine, error) {
	cluster, err := e.Adapter(request.Target.Kind.Orchestrator())
	if err != nil {
		return nil, err
	}
	machines, err := cluster.Machines(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	if len(machines) == 0 && len(request.Awaited) > 0 {
		machines = []wire.Machine{{Target: request.Target}} // its workloads' owners outlive it
	}
	if len(machines) > 0 {
		err = inspect(ctx, cluster, request, &machines[0])
	}
	return machines, err
}

// inspect adds what a roll asks of one machine.
func inspect(ctx context.Context, cluster port.Inspector, request wire.Request, machine *wire.Machine) (err error) {
	for _, owner := range request.Awaited {
		shortfall, err := cluster.Shortfall(ctx, owner)
		if err != nil {
			return err
		}
		if shortfall != "" {
			machine.Shortfalls = append(machine.Shortfalls, shortfall)
		}
	}
	for _, daemon := range request.Missed {
		if cluster.Removed(ctx, daemon) {
			machine.Removed = append(machine.Removed, daemon.Owner)
		}
	}
	if request.Recordless && machine.Ready {
		machine.Recordless = cluster.Recordless(ctx, machine.Target)
	}
	if request.Daemons {
		machine.Daemons, err = cluster.Daemons(ctx, machine.Target)
	}
	return err
}
