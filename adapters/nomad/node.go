package nomad

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// The keys that allclear puts in a Nomad drain's metadata.
const (
	metaDrain  = "allclear"        // the drain's ID
	metaBegan  = "allclear-began"  // no Nomad drain was under way before
	metaClosed = "allclear-closed" // allclear made the node ineligible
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
	named := slices.ContainsFunc(nodes, func(node *api.NodeListStub) bool { return node.Name == target.Name })
	matches := slices.DeleteFunc(nodes, func(node *api.NodeListStub) bool {
		return node.Name != target.Name && (named || !strings.HasPrefix(node.ID, strings.ToLower(target.Name)))
	})
	if len(matches) == 0 {
		return port.Resolved{}, fmt.Errorf("%s: %w", target, port.ErrNotFound)
	}
	if len(matches) > 1 || !named && len(target.Name) < minPrefix {
		var listed []string
		for _, node := range matches[:min(len(matches), 10)] {
			listed = append(listed, fmt.Sprintf("%s (%s, %s)", node.ID, node.Name, node.Status))
		}
		return port.Resolved{}, fmt.Errorf("%s is ambiguous; give more of an ID. It matches %d: %s", target, len(matches), strings.Join(listed, ", "))
	}
	target.Name = matches[0].ID
	target.Alias = matches[0].Name
	return port.Resolved{Target: target, UID: matches[0].ID}, nil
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
	shot.exempt = func(alloc *api.Allocation) bool {
		switch {
		case drain == nil:
			return s.opened.Policy.IgnoreSystem
		case node.DrainStrategy != nil:
			return node.DrainStrategy.IgnoreSystemJobs
		}
		// A finished drain forgets its terms. It marks system allocations before it ends, unless it exempts them.
		return drain.Status == api.DrainStatusComplete && (!s.opened.Policy.Act || s.opened.Policy.IgnoreSystem)
	}
	return shot, nil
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
	if drain != nil && s.opened.Policy.Act && last.Tool != toolAllclear && (s.opened.ID == "" || drain.Meta[metaDrain] != s.opened.ID) {
		return nil
	}
	return drain
}

func (s *nodeScope) state(node *api.Node, drain *api.DrainMetadata, last events.TargetState) events.TargetState {
	state := events.TargetState{Rev: node.ModifyIndex}
	switch {
	case node.SchedulingEligibility == api.NodeSchedulingEligible:
		state.Detail = "the node is eligible for scheduling"
		return state
	case drain == nil && s.opened.Policy.Act && last.Tool == toolAllclear:
		state.Abandoned = true
		state.Detail = "the node was made eligible during the drain"
		return state
	case drain == nil && s.opened.Policy.Act:
		state.Closing = true
		state.Detail = "the node is ineligible, and Nomad's drain is about to start"
		return state
	}
	state.Closed = true
	if drain == nil {
		return state
	}
	state.Episode = episode(drain)
	state.Tool = string(events.Nomad)
	if s.opened.Policy.Act {
		state.Tool = toolAllclear
	}
	// Finishing and cancelling both clear the strategy. Only this status tells them apart.
	switch drain.Status {
	case api.DrainStatusCanceled:
		state.Abandoned = true
		state.Detail = "Nomad's drain was cancelled"
	case api.DrainStatusComplete:
		state.ReportedDone = true
		state.ReportedDoneAt = last.ReportedDoneAt
		if last.Tool == "" {
			state.ReportedDoneAt = drain.UpdatedAt.UTC() // in whole seconds, so used only where it was not witnessed
		}
	case api.DrainStatusDraining:
	}
	return state
}

func (s *nodeScope) spec(running *api.DrainStrategy) *api.DrainSpec {
	policy := s.opened.Policy
	spec := &api.DrainSpec{Deadline: cmp.Or(time.Duration(policy.KillAfter), defaultDeadline), IgnoreSystemJobs: policy.IgnoreSystem}
	switch {
	case policy.Force:
		spec.Deadline = -time.Second
	case policy.KillAfter < 0:
		spec.Deadline = 0
	case policy.KillAfter == 0 && running != nil: // keep the deadline of a drain that is under way
		spec.Deadline = running.Deadline
		if running.Deadline > 0 {
			spec.Deadline = max(time.Until(running.ForceDeadline), time.Second)
		}
	}
	return spec
}

func (s *nodeScope) close(ctx context.Context, intend func(undo string) error) error {
	node, err := s.get(ctx)
	if err != nil {
		return err
	}
	meta := map[string]string{}
	current := currentDrain(node)
	if current != nil && current.Meta[metaDrain] == s.opened.ID {
		return nil
	}
	if node.DrainStrategy == nil {
		meta[metaBegan] = "true"
	} else if current != nil {
		maps.Copy(meta, current.Meta)
	}
	if node.SchedulingEligibility == api.NodeSchedulingEligible || current != nil && current.Meta[metaClosed] != "" {
		meta[metaClosed] = "true"
	}
	meta[metaDrain] = s.opened.ID
	if err := intend(""); err != nil {
		return err
	}
	_, err = s.client.Nodes().UpdateDrainOpts(node.ID, &api.DrainOptions{DrainSpec: s.spec(node.DrainStrategy), Meta: meta}, write(ctx, ""))
	return err
}

func (s *nodeScope) pending(context.Context) (events.Gates, error) { return events.Gates{}, nil }

func (s *nodeScope) halt(ctx context.Context) error {
	node, err := s.get(ctx)
	if notFound(err) {
		return nil
	}
	if err != nil || node.DrainStrategy == nil || node.LastDrain == nil ||
		node.LastDrain.Meta[metaDrain] != s.opened.ID || node.LastDrain.Meta[metaBegan] == "" {
		return err
	}
	_, err = s.client.Nodes().UpdateDrainOpts(node.ID, &api.DrainOptions{Meta: node.LastDrain.Meta}, write(ctx, ""))
	return err
}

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
