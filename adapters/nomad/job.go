package nomad

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const jobDead = "dead"

// jobScope is a job's allocations, and those of the children that it dispatched or launched.
type jobScope struct {
	*Adapter
	opened events.Opened
}

func (a *Adapter) resolveJob(ctx context.Context, target events.Target) (port.Resolved, error) {
	job, _, err := a.client.Jobs().Info(target.Name, query(ctx, target.Namespace))
	if notFound(err) {
		return port.Resolved{}, fmt.Errorf("%s in the namespace %s: %w", target, target.Namespace, port.ErrNotFound)
	}
	if err != nil {
		return port.Resolved{}, err
	}
	// A job has no UID. Its index tells it from a namesake, and the address from another cluster's.
	return port.Resolved{Target: target, UID: a.Endpoint() + incarnation(job)}, nil
}

func incarnation(job *api.Job) string {
	return fmt.Sprintf("/%s@%d", value(job.ID), value(job.CreateIndex))
}

func (s *jobScope) query(ctx context.Context) *api.QueryOptions {
	return query(ctx, s.opened.Target.Namespace)
}

func (s *jobScope) children(ctx context.Context) ([]*api.JobListStub, error) {
	options := s.query(ctx)
	options.Prefix = s.opened.Target.Name + "/"
	jobs, _, err := s.client.Jobs().List(options)
	return slices.DeleteFunc(jobs, func(job *api.JobListStub) bool {
		// A job that is both parameterized and periodic has grandchildren.
		return !strings.HasPrefix(job.ParentID+"/", options.Prefix)
	}), err
}

func active(child *api.JobListStub) bool { return !child.Stop && child.Status != jobDead }

func (s *jobScope) read(ctx context.Context, last recalled) (snapshot, error) {
	name := s.opened.Target.Name
	job, _, err := s.client.Jobs().Info(name, s.query(ctx))
	if err != nil && !notFound(err) {
		return snapshot{}, err
	}
	children, err := s.children(ctx)
	if err != nil {
		return snapshot{}, err
	}
	stubs, meta, err := s.allocations(ctx, job)
	if err != nil {
		return snapshot{}, err
	}
	shot := snapshot{target: s.state(job, children), index: meta.LastIndex}
	for _, stub := range stubs {
		shot.allocs = append(shot.allocs, fromStub(stub, job))
	}
	shot.hosts, err = s.hosts(ctx, shot.allocs, last.hosts)
	return shot, err
}

// fromStub stands in today's job for the one that the allocation runs, which a list leaves out.
func fromStub(stub *api.AllocationListStub, job *api.Job) *api.Allocation {
	return &api.Allocation{
		ID:            stub.ID,
		Namespace:     stub.Namespace,
		Name:          stub.Name,
		NodeID:        stub.NodeID,
		JobID:         stub.JobID,
		Job:           job,
		TaskGroup:     stub.TaskGroup,
		DesiredStatus: stub.DesiredStatus,
		ClientStatus:  stub.ClientStatus,
		TaskStates:    stub.TaskStates,
		ModifyIndex:   stub.ModifyIndex,
	}
}

// allocations finds children's allocations by their job's name, because a purged child leaves the
// list of jobs while its tasks run on.
func (s *jobScope) allocations(ctx context.Context, job *api.Job) ([]*api.AllocationListStub, *api.QueryMeta, error) {
	name := s.opened.Target.Name
	options := s.query(ctx)
	if job != nil && job.ParameterizedJob == nil && job.Periodic == nil {
		return s.client.Jobs().Allocations(name, true, options)
	}
	if !strings.ContainsAny(name, "\"\\") { // the filter only saves traffic, so it is left out where a name would need escaping
		options.Filter = `JobID contains "` + name + `"`
	}
	stubs, meta, err := s.client.Allocations().List(options)
	return slices.DeleteFunc(stubs, func(stub *api.AllocationListStub) bool {
		ofChild := strings.HasPrefix(stub.JobID, name+"/dispatch-") || strings.HasPrefix(stub.JobID, name+"/periodic-")
		return stub.JobID != name && !ofChild
	}), meta, err
}

func (s *jobScope) state(job *api.Job, children []*api.JobListStub) events.TargetState {
	if job == nil {
		return events.TargetState{Rev: port.GoneRev, Closed: true, Gone: true, Detail: "the job was purged"}
	}
	state := events.TargetState{Rev: value(job.ModifyIndex), Closed: value(job.Stop)}
	switch {
	case !strings.HasSuffix(s.opened.UID, incarnation(job)):
		state.Rev = port.GoneRev
		state.Abandoned = true
		state.Detail = "the job was replaced by another of the same name"
	case !state.Closed:
		state.Detail = "the job is not stopped"
	case s.opened.Policy.Act && slices.ContainsFunc(children, active):
		state.Closed = false
		state.Closing = true
		state.Detail = "the job is stopped, and its children are about to be"
	}
	state.ReportedDone = state.Closed && value(job.Status) == jobDead
	return state
}

// hosts returns the nodes on which something of the job is unproven. One that Nomad no longer lists is unreachable.
func (s *jobScope) hosts(ctx context.Context, allocs []*api.Allocation, recalled []string) ([]events.Host, error) {
	wanted := map[string]bool{}
	for _, id := range recalled {
		wanted[id] = true
	}
	for _, alloc := range allocs {
		if !ended(alloc) {
			wanted[alloc.NodeID] = true
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	nodes, meta, err := s.client.Nodes().List(s.query(ctx))
	if forbidden(err) {
		return nil, nil // optional: it explains a wait, and allows attest
	}
	if err != nil {
		return nil, err
	}
	var hosts []events.Host
	for _, node := range nodes {
		if wanted[node.ID] {
			hosts = append(hosts, events.Host{Name: node.ID, Rev: node.ModifyIndex, Unreachable: unreachable(node.Status)})
			delete(wanted, node.ID)
		}
	}
	for id := range wanted {
		hosts = append(hosts, events.Host{Name: id, Rev: meta.LastIndex, Unreachable: true})
	}
	return hosts, nil
}

// close stops the children too, which Nomad would leave running.
func (s *jobScope) close(ctx context.Context, intend func(undo string) error) error {
	target := s.opened.Target
	job, _, err := s.client.Jobs().Info(target.Name, s.query(ctx))
	if err != nil {
		return err
	}
	stop := func(id, undo string) error {
		if err := intend(undo); err != nil {
			return err
		}
		_, _, err := s.client.Jobs().Deregister(id, false, write(ctx, target.Namespace))
		return err
	}
	if !value(job.Stop) {
		if err := stop(target.Name, strconv.FormatUint(value(job.Version), 10)); err != nil {
			return err
		}
	}
	children, err := s.children(ctx)
	if err != nil {
		return err
	}
	for _, child := range children {
		if !active(child) {
			continue
		}
		if err := stop(child.ID, ""); err != nil {
			return err
		}
	}
	return nil
}

func (s *jobScope) pending(ctx context.Context) (gates events.Gates, err error) {
	children, err := s.children(ctx)
	if err != nil {
		return gates, err
	}
	for _, child := range children {
		if active(child) {
			gates.Children = append(gates.Children, child.ID)
		}
	}
	evaluations, _, err := s.client.Jobs().Evaluations(s.opened.Target.Name, s.query(ctx))
	gates.Unprocessed = slices.ContainsFunc(evaluations, func(evaluation *api.Evaluation) bool {
		return evaluation.Status == api.EvalStatusPending && evaluation.WaitUntil.IsZero()
	})
	return gates, err
}

// restoreJob runs the version again that the receipt names, if stopping it is still the job's last change.
func (a *Adapter) restoreJob(ctx context.Context, target events.Target, receipt string) (string, error) {
	job, _, err := a.client.Jobs().Info(target.Name, query(ctx, target.Namespace))
	if err != nil {
		return "", err
	}
	if !value(job.Stop) {
		return target.String() + " is not stopped; nothing to undo", nil
	}
	version, err := strconv.ParseUint(receipt, 10, 64)
	if err != nil || value(job.Version) != version+1 {
		return "", fmt.Errorf("%s was stopped %w, and stays so; nomad job run overrides that", target, wire.ErrForeign)
	}
	_, _, err = a.client.Jobs().Revert(target.Name, version, job.Version, write(ctx, target.Namespace), "", "")
	return fmt.Sprintf("%s runs version %d again", target, version), err
}
