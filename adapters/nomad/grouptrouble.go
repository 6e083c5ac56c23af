package nomad

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// This file says why a service's task group is short of healthy allocations.

// causeLifetime spaces out the requests that only explain a wait.
const causeLifetime = 3 * time.Second

// groupKey names a task group.
type groupKey struct{ namespace, job, group string }

func keyOf(alloc *api.Allocation) groupKey {
	return groupKey{alloc.Namespace, alloc.JobID, alloc.TaskGroup}
}

func (k groupKey) ofJob() groupKey { return groupKey{namespace: k.namespace, job: k.job} }

func (k groupKey) String() string { return k.namespace + "/" + k.job + "." + k.group }

// census is the allocations of a task group that the scheduler wants to run, by name and then the newest first.
type census []*api.AllocationListStub

func (a *Adapter) census(ctx context.Context, key groupKey) (census, error) {
	allocs, _, err := a.client.Jobs().Allocations(key.job, false, query(ctx, key.namespace))
	allocs = slices.DeleteFunc(allocs, func(alloc *api.AllocationListStub) bool {
		return alloc.TaskGroup != key.group || alloc.DesiredStatus != api.AllocDesiredStatusRun
	})
	slices.SortFunc(allocs, func(a, b *api.AllocationListStub) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.CreateIndex, a.CreateIndex))
	})
	return allocs, err
}

func isPlaced(alloc *api.AllocationListStub) bool {
	return alloc.ClientStatus == api.AllocClientStatusRunning || alloc.ClientStatus == api.AllocClientStatusPending
}

func isHealthy(alloc *api.AllocationListStub) bool {
	return alloc.ClientStatus == api.AllocClientStatusRunning && value(value(alloc.DeploymentStatus).Healthy)
}

func (c census) count(chosen func(*api.AllocationListStub) bool) (n int) {
	for _, alloc := range c {
		if chosen(alloc) {
			n++
		}
	}
	return n
}

// failure explains the first allocation that is failing, or is nothing.
func (c census) failure() string {
	for i, alloc := range c {
		superseded := i > 0 && c[i-1].Name == alloc.Name && !isPlaced(alloc)
		if fault := faultOf(alloc); fault != "" && !superseded {
			return alloc.Name + " is not healthy: " + fault
		}
	}
	return ""
}

// faultOf is nothing for an allocation that is healthy, or merely young.
func faultOf(alloc *api.AllocationListStub) string {
	trouble := troubleIn(alloc.TaskStates)
	switch {
	case isHealthy(alloc):
		return ""
	case trouble.found():
		return trouble.String()
	case alloc.ClientStatus == api.AllocClientStatusFailed:
		return "it has failed"
	case alloc.ClientStatus == api.AllocClientStatusUnknown:
		return "its node is disconnected"
	case isPlaced(alloc) && judgedUnhealthy(alloc):
		return "Nomad has judged it unhealthy, and does not judge it again"
	}
	return ""
}

func judgedUnhealthy(alloc *api.AllocationListStub) bool {
	healthy := value(alloc.DeploymentStatus).Healthy
	return healthy != nil && !*healthy
}

// starting explains the first allocation that is on its way to being healthy, or is nothing.
func (c census) starting() string {
	for _, alloc := range c {
		switch {
		case alloc.ClientStatus == api.AllocClientStatusPending:
			return alloc.Name + " has yet to start on " + alloc.NodeName
		case isPlaced(alloc) && !isHealthy(alloc):
			return alloc.Name + " runs on " + alloc.NodeName + ", and has yet to pass its checks for min_healthy_time"
		}
	}
	return ""
}

// groupTrouble gives the worst reason for which the group has fewer healthy allocations than it wants, or nothing.
func (a *Adapter) groupTrouble(ctx context.Context, key groupKey, allocs census, wanted int) string {
	failure := allocs.failure()
	if allocs.count(isPlaced) >= wanted {
		return cmp.Or(failure, allocs.starting())
	}
	const unplaced = "a replacement cannot be scheduled yet"
	if cause := a.whyUnplaced(ctx, key); cause != "" {
		return unplaced + ": " + cause
	}
	return cmp.Or(failure, unplaced)
}

// whyUnplaced is nothing until the scheduler has tried, and if it cannot be asked.
func (a *Adapter) whyUnplaced(ctx context.Context, key groupKey) string {
	evaluations, _, err := a.client.Jobs().Evaluations(key.job, query(ctx, key.namespace))
	isBlocked := func(evaluation *api.Evaluation) bool { return evaluation.Status == api.EvalStatusBlocked }
	if err != nil || !slices.ContainsFunc(evaluations, isBlocked) {
		return ""
	}
	slices.SortFunc(evaluations, func(a, b *api.Evaluation) int { return cmp.Compare(b.ModifyIndex, a.ModifyIndex) })
	for _, evaluation := range evaluations {
		if metric := evaluation.FailedTGAllocs[key.group]; metric != nil {
			return placementCause(metric)
		}
	}
	return ""
}

// placementCause gives the scheduler's reasons without its counts, which change as nodes come and go.
func placementCause(metric *api.AllocationMetric) string {
	var causes []string
	for _, dimension := range slices.Sorted(maps.Keys(metric.DimensionExhausted)) {
		causes = append(causes, "nodes are exhausted ("+dimension+")")
	}
	for _, quota := range metric.QuotaExhausted {
		causes = append(causes, "the quota is used up ("+quota+")")
	}
	for _, filter := range slices.Sorted(maps.Keys(metric.ConstraintFiltered)) {
		// The first only repeats an earlier node's reason, and the second is a rehearsal's own.
		if filter != "computed class ineligible" && !strings.HasPrefix(filter, closedNodes) {
			causes = append(causes, "nodes are ruled out by the constraint "+filter)
		}
	}
	if len(causes) == 0 {
		return noNodes
	}
	return shortened(strings.Join(causes, ", and "))
}

// causes holds what was lately found to be wrong with each group.
type causes map[groupKey]cause

type cause struct {
	text   string
	readAt time.Time
}

func (c causes) of(key groupKey, read func() string) string {
	if time.Since(c[key].readAt) >= causeLifetime {
		c[key] = cause{read(), time.Now()}
	}
	return c[key].text
}

// whyHeldBack says what Nomad's drain waits for before it moves the allocation, or nothing.
func (o *observer) whyHeldBack(ctx context.Context, alloc *api.Allocation) string {
	key := keyOf(alloc)
	return o.causes.of(key, func() string {
		allocs, err := o.adapter.census(ctx, key)
		if err != nil {
			return o.causes[key].text // an explanation is not worth a stale view
		}
		return o.adapter.groupTrouble(ctx, key, allocs, value(group(alloc).Count))
	})
}
