package kubernetes

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/objects"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/rehearsal"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/podrules"
)

// stageLife is how long a stage waits for its command's next rehearsal.
const stageLife = time.Minute

// stage is the world as one command's rehearsals have left it.
type stage struct {
	id     string
	expiry *time.Timer

	mu    pace.Mutex
	world *rehearsal.World
	// closed lists the nodes that they have drained, and not reopened.
	closed []string
}

func (a *Adapter) stageFor(ctx context.Context, id string) (*stage, error) {
	if s := a.stage.Load(); s != nil && s.id == id {
		s.expiry.Reset(stageLife)
		return s, nil
	}
	world, err := rehearsal.Read(ctx, a.cluster, "", objects.OneByOne)
	if err != nil {
		return nil, err
	}
	s := &stage{id: id, world: world}
	s.expiry = time.AfterFunc(stageLife, func() { a.stage.CompareAndSwap(s, nil) })
	a.stage.Store(s)
	return s, nil
}

// Rehearse implements port.Forecaster.
func (a *Adapter) Rehearse(ctx context.Context, target port.Resolved, policy events.Policy, place wire.Rehearsal, forecast *wire.Forecast) error {
	if nodeOf(target.Target) == "" || !policy.Act {
		return nil
	}
	s, err := a.stageFor(ctx, place.ID)
	if err == nil {
		err = s.rehearse(ctx, target.Target, policy, place, forecast)
	}
	if apierrors.IsForbidden(err) {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReplacementNotReady, Message: "who would be hurt, and whether the pods fit elsewhere, is unknown: " + err.Error()})
		return nil
	}
	return kubeapi.Explain(err)
}

func (s *stage) rehearse(ctx context.Context, target events.Target, policy events.Policy, place wire.Rehearsal, forecast *wire.Forecast) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	selector, err := labels.Parse(target.Selector)
	if err != nil {
		return err
	}
	inScope := func(pod *pods.Peer) bool { return pods.Matches(selector, pod.Shape) }
	rules := pods.RulesFor(target, policy)
	if err := s.catchUp(ctx, place.After, rules, inScope); err != nil {
		return err
	}
	node := nodeOf(target)
	forecast.Plan, err = s.world.Plan(ctx, node, rules, inScope)
	if err != nil {
		return err
	}
	gentleRules := rules
	gentleRules.Gentle = true
	gentlePlan, _ := s.world.Plan(ctx, node, gentleRules, inScope) // a plain drain needs no right to know that
	s.closed = append(s.closed, node)
	result, err := s.world.Drain(ctx, node, rules, inScope)
	if err == nil && len(result.Blockers) > 0 && place.Reopened && len(place.After) > 0 {
		result, err = s.goOnOnceReopened(ctx, node, result, rules, inScope)
	}
	if err != nil {
		return err
	}
	addResult(forecast, result)
	addHarm(forecast, policy, gentlePlan)
	return nil
}

// goOnOnceReopened lets a blocked drain go on, as it would once the nodes that were closed beside it are back.
func (s *stage) goOnOnceReopened(ctx context.Context, node string, blocked rehearsal.Result, rules pods.Rules, inScope func(*pods.Peer) bool) (rehearsal.Result, error) {
	if err := s.catchUp(ctx, []string{node}, rules, inScope); err != nil {
		return blocked, err
	}
	result, err := s.world.Drain(ctx, node, rules, inScope)
	result.Harm = append(blocked.Harm, result.Harm...)
	return result, err
}

// catchUp leaves exactly those nodes drained and closed.
func (s *stage) catchUp(ctx context.Context, closed []string, rules pods.Rules, inScope func(*pods.Peer) bool) error {
	for _, node := range s.closed {
		if !slices.Contains(closed, node) {
			s.world.Reopen(ctx, node)
		}
	}
	for _, node := range closed {
		if slices.Contains(s.closed, node) {
			continue
		}
		if _, err := s.world.Drain(ctx, node, rules, inScope); err != nil {
			return err
		}
	}
	s.closed = slices.Clone(closed)
	return nil
}

// addResult replaces what the forecast made of budgets and marks, which was only how they stand now.
func addResult(forecast *wire.Forecast, result rehearsal.Result) {
	forecast.Findings = slices.DeleteFunc(forecast.Findings, func(f wire.Finding) bool {
		return f.Severity == wire.Blocks && (f.Reason == events.ReasonDisruptionBudget || f.Reason == events.ReasonDoNotDisrupt)
	})
	forecast.Harm = result.Harm
	forecast.Placements = result.Placements
	for _, blocker := range result.Blockers {
		forecast.Add(wire.Blocks, blocker)
	}
	for _, blocker := range result.Awaited {
		if blocker.Reason == events.ReasonDisruptionBudget { // the plan shows the others
			forecast.Add(wire.Warns, blocker)
		}
	}
	for _, placement := range result.Placements {
		finding := events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: placement.Workload}
		isNamed := slices.ContainsFunc(result.Blockers, func(b events.Blocker) bool { return b.Workload == finding.Workload && b.Reason == finding.Reason })
		switch {
		case placement.Fits == wire.Fits, isNamed:
			continue
		case placement.Fits == wire.FitUnknown:
			finding.Message = "may or may not fit elsewhere, which is unknown: " + placement.Reason
		default:
			finding.Message = rehearsal.FitsNowhere(placement)
		}
		forecast.Add(wire.Warns, finding)
	}
}

// addHarm adds the harm as findings, with what --gentle would do about it.
func addHarm(forecast *wire.Forecast, policy events.Policy, gentlePlan []fsm.Step) {
	var spared map[string]string
	if !policy.Gentle {
		spared = compareWithGentle(forecast, gentlePlan)
	}
	for _, harm := range forecast.Harm {
		reason := events.ReasonReplacementNotReady
		if harm.Kind == events.HarmJobCutOff {
			reason = events.ReasonJobRunning
		}
		forecast.Add(wire.Warns, events.Blocker{Reason: reason, Workload: harm.Workload, Subject: harm.Owner, Message: harm.Message + spared[harm.Workload]})
	}
}

// compareWithGentle warns of the marks that a plain drain overrides. It returns, by workload, how --gentle would spare it harm.
func compareWithGentle(forecast *wire.Forecast, gentlePlan []fsm.Step) map[string]string {
	spared := map[string]string{}
	for _, step := range gentlePlan {
		switch {
		case step.Treatment == fsm.ReplaceFirst:
			spared[step.Workload] = "; --gentle would start its replacement first"
		case step.Treatment == fsm.Wait && step.Hold.Reason == events.ReasonJobRunning:
			spared[step.Workload] = "; --gentle would wait for it"
		case step.Treatment == fsm.Wait:
			forecast.Add(wire.Warns, events.Blocker{Reason: step.Hold.Reason, Workload: step.Workload, Subject: step.Hold.Subject,
				Message: "would be evicted although it has the mark " + step.Hold.Subject + "; --gentle would wait for it"})
		}
	}
	if last := len(gentlePlan) - 1; last > 0 && gentlePlan[last].Wave > 1 {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonDrainOrder, Workload: gentlePlan[last].Workload,
			Message: "would be evicted together with pods that it should outlast; --gentle would keep their order"})
	}
	return spared
}

// JudgeApplications implements port.Surveyor. It reads every namespace's pods if it may, since they take up room.
func (a *Adapter) JudgeApplications(ctx context.Context, namespace string, policy events.Policy) (wire.Survey, error) {
	if _, err := podrules.Load(policy.PodRules); err != nil {
		return wire.Survey{}, wire.Usagef("--rules: %v", err)
	}
	appetite := objects.ByNamespace
	if namespace == "" {
		appetite = objects.WholeCluster
	}
	world, err := rehearsal.Read(ctx, a.cluster, "", appetite)
	if apierrors.IsForbidden(err) && namespace != "" {
		world, err = rehearsal.Read(ctx, a.cluster, namespace, appetite)
	}
	if err != nil {
		return wire.Survey{}, kubeapi.Explain(err)
	}
	rows, err := world.Survey(ctx, namespace, policy)
	if len(rows) == 0 && namespace != "" { // a mistyped name must not pass a pipeline's gate
		if _, missing := a.cluster.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(missing) {
			err = missing
		}
	}
	return wire.Survey{Rows: rows, Unread: world.Unread()}, kubeapi.Explain(err)
}
