package nomad

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const (
	toolAllclear = "allclear"
	// minPrefix keeps a mistyped name, such as "db", from being taken for the start of another node's ID.
	minPrefix = 4
	// defaultDeadline is that of nomad node drain.
	defaultDeadline = time.Hour
)

type nodeScope struct {
	*Adapter
	opened events.Opened
}

// resolveNode goes through the list, because an unknown ID would otherwise read as an empty node.
func (a *Adapter) resolveNode(ctx context.Context, target events.Target) (port.Resolved, error) {
	nodes, _, err := a.client.Nodes().List(query(ctx, ""))
	if err != nil {
		return port.Resolved{}, err
	}
	return matchNode(nodes, target)
}

func matchNode(nodes []*api.NodeListStub, target events.Target) (port.Resolved, error) {
	matches := filter(nodes, func(node *api.NodeListStub) bool { return node.Name == target.Name })
	tooShort := false
	if len(matches) == 0 {
		matches = filter(nodes, func(node *api.NodeListStub) bool { return strings.HasPrefix(node.ID, strings.ToLower(target.Name)) })
		tooShort = len(target.Name) < minPrefix
	}
	if len(matches) == 0 {
		return port.Resolved{}, fmt.Errorf("%s: %w", target, port.ErrNotFound)
	}
	if len(matches) > 1 || tooShort {
		return port.Resolved{}, ambiguous(target, matches)
	}
	target.Name = matches[0].ID
	target.Alias = matches[0].Name
	return port.Resolved{Target: target, UID: matches[0].ID}, nil
}

func filter(nodes []*api.NodeListStub, keep func(*api.NodeListStub) bool) []*api.NodeListStub {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *api.NodeListStub) bool { return !keep(node) })
}

func ambiguous(target events.Target, matches []*api.NodeListStub) error {
	const shown = 10
	var listed []string
	for _, node := range matches[:min(len(matches), shown)] {
		listed = append(listed, fmt.Sprintf("%s (%s, %s)", node.ID, node.Name, node.Status))
	}
	return fmt.Errorf("%s is ambiguous; give more of an ID. It matches %d: %s", target, len(matches), strings.Join(listed, ", "))
}

func nodeTarget(node *api.Node) events.Target {
	return events.Target{Kind: events.KindNomadNode, Name: node.ID, Alias: node.Name}
}

func (s *nodeScope) get(ctx context.Context) (*api.Node, error) {
	node, _, err := s.client.Nodes().Info(s.opened.UID, query(ctx, ""))
	return node, err
}

// read takes the node first: once it is ineligible, no allocation can arrive after the list.
func (s *nodeScope) read(ctx context.Context, last recalled) (snapshot, error) {
	node, err := s.get(ctx)
	if err != nil && !notFound(err) {
		return snapshot{}, err
	}
	allocs, meta, err := s.client.Nodes().Allocations(s.opened.UID, query(ctx, api.AllNamespacesNamespace))
	if err != nil {
		return snapshot{}, err
	}
	shot := snapshot{allocs: allocs, index: meta.LastIndex, node: node}
	if node == nil {
		rev := max(last.target.Rev, meta.LastIndex)
		shot.target = events.TargetState{Rev: rev, Closed: true, Gone: true, Detail: "the node was purged"}
		shot.hosts = []events.Host{{Name: s.opened.UID, Rev: rev, Unreachable: true}}
		return shot, nil
	}
	shot.hosts = []events.Host{{Name: node.ID, Rev: node.ModifyIndex, Unreachable: unreachable(node.Status)}}
	drain := s.followed(node, last.target)
	shot.target = s.state(node, drain, last.target)
	shot.exemptsSystem = s.exemptsSystem(node, drain)
	return shot, nil
}

func (s *nodeScope) exemptsSystem(node *api.Node, drain *api.DrainMetadata) bool {
	policy := s.opened.Policy
	if drain == nil {
		return policy.IgnoreSystem
	}
	if node.DrainStrategy != nil {
		return node.DrainStrategy.IgnoreSystemJobs
	}
	// A finished drain forgets its terms. It marks system allocations before it ends, unless it exempts them.
	mayExempt := !policy.Act || policy.IgnoreSystem
	return mayExempt && drain.Status == api.DrainStatusComplete
}

func unreachable(status string) bool {
	return status == api.NodeStatusDown || status == api.NodeStatusDisconnected
}

// currentDrain returns the node's last drain, unless the node has been eligible since.
func currentDrain(node *api.Node) *api.DrainMetadata {
	if node.LastDrain == nil || node.SchedulingEligibility == api.NodeSchedulingEligible {
		return nil
	}
	for _, event := range slices.Backward(node.Events) {
		if event.Subsystem == "Drain" {
			break
		}
		if strings.Contains(event.Message, "eligible for scheduling") && node.DrainStrategy == nil {
			return nil
		}
	}
	return node.LastDrain
}

// followed returns the Nomad drain that this drain follows. One that acts follows only its own.
func (s *nodeScope) followed(node *api.Node, last events.TargetState) *api.DrainMetadata {
	drain := currentDrain(node)
	if drain == nil || !s.opened.Policy.Act {
		return drain
	}
	bearsID := s.opened.ID != "" && drain.Meta[metaDrain] == s.opened.ID
	if bearsID || last.Tool == toolAllclear { // another tool may have overwritten the ID since
		return drain
	}
	return nil
}

// state returns how the node stands, given the Nomad drain that is followed and the state that was last reported.
func (s *nodeScope) state(node *api.Node, drain *api.DrainMetadata, last events.TargetState) events.TargetState {
	rev := node.ModifyIndex
	switch {
	case node.SchedulingEligibility == api.NodeSchedulingEligible:
		return events.TargetState{Rev: rev, Detail: "the node is eligible for scheduling"}
	case drain != nil:
		return s.stateInDrain(rev, drain, last)
	case !s.opened.Policy.Act:
		return events.TargetState{Rev: rev, Closed: true}
	case last.Tool == toolAllclear:
		return events.TargetState{Rev: rev, Abandoned: true, Detail: "the node was made eligible during the drain"}
	}
	return events.TargetState{Rev: rev, Closing: true, Detail: "the node is ineligible, and Nomad's drain is about to start"}
}

func (s *nodeScope) stateInDrain(rev uint64, drain *api.DrainMetadata, last events.TargetState) events.TargetState {
	state := events.TargetState{Rev: rev, Closed: true, Episode: episode(drain), Tool: string(events.Nomad)}
	if s.opened.Policy.Act {
		state.Tool = toolAllclear
	}
	// Finishing and cancelling both clear the strategy. Only this status tells them apart.
	if drain.Status == api.DrainStatusCanceled {
		state.Abandoned = true
		state.Detail = "Nomad's drain was cancelled"
	}
	if drain.Status == api.DrainStatusComplete {
		state.ReportedDone = true
		state.ReportedDoneAt = last.ReportedDoneAt
		if last.Tool == "" {
			state.ReportedDoneAt = drain.UpdatedAt.UTC() // in whole seconds, so used only where it was not witnessed
		}
	}
	return state
}

// deadline is in Nomad's terms: zero is none, and a negative one forces.
func deadline(policy events.Policy, running *api.DrainStrategy) time.Duration {
	switch {
	case policy.Force:
		return -time.Second
	case policy.KillAfter < 0:
		return 0
	case policy.KillAfter > 0:
		return time.Duration(policy.KillAfter)
	case running == nil:
		return defaultDeadline
	}
	return deadlineLeft(running)
}

func (s *nodeScope) close(ctx context.Context, intend func(undo string) error) error {
	node, err := s.get(ctx)
	if err != nil {
		return err
	}
	current := currentDrain(node)
	if current != nil && current.Meta[metaDrain] == s.opened.ID {
		return nil
	}
	options := &api.DrainOptions{
		DrainSpec: &api.DrainSpec{Deadline: deadline(s.opened.Policy, node.DrainStrategy), IgnoreSystemJobs: s.opened.Policy.IgnoreSystem},
		Meta:      s.meta(node, value(current).Meta),
	}
	if err := intend(""); err != nil {
		return err
	}
	_, err = s.client.Nodes().UpdateDrainOpts(node.ID, options, write(ctx, ""))
	return err
}

func (s *nodeScope) pending(context.Context) (events.Gates, error) { return events.Gates{}, nil }

func (a *Adapter) restoreNode(ctx context.Context, id string) (string, error) {
	node, _, err := a.client.Nodes().Info(id, query(ctx, ""))
	if err != nil {
		return "", err
	}
	name := "nomad-node/" + node.Name
	switch drain := currentDrain(node); {
	case node.SchedulingEligibility == api.NodeSchedulingEligible:
		return name + " is eligible; nothing to undo", nil
	case drain == nil || drain.Meta[metaClosed] == "":
		return "", fmt.Errorf("%s was made ineligible %w, and stays so; "+
			"nomad node eligibility -enable overrides that", name, wire.ErrForeign)
	case node.DrainStrategy != nil:
		_, err = a.client.Nodes().UpdateDrainOpts(id, &api.DrainOptions{MarkEligible: true}, write(ctx, ""))
	default:
		_, err = a.client.Nodes().ToggleEligibility(id, true, write(ctx, ""))
	}
	return name + " is eligible again", err
}
