package service

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

// alerter raises an alert for each stuck drain, and clears it. What has been raised is read from the store, so no
// restart repeats one.
type alerter struct {
	service *Service
	// ofRolls says whether it keeps the alerts of rolls, or all the others.
	ofRolls bool

	mu   sync.Mutex
	read uint64
	last map[string]port.StoredAlert // by subject
}

func newAlerter(s *Service, ofRolls bool) *alerter {
	return &alerter{service: s, ofRolls: ofRolls, last: map[string]port.StoredAlert{}}
}

func (a *alerter) run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := a.catchUp(ctx)
		for _, replica := range a.service.replicas {
			if err == nil && replica.acting.Load() && replica.ready() == nil {
				err = a.look(ctx, replica)
			}
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, port.ErrConflict) {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not look for stuck drains")
		}
	}, min(max(a.service.StuckAfter/4, 250*time.Millisecond), 30*time.Second))
}

func (a *alerter) catchUp(ctx context.Context) error {
	for stored, err := range a.service.Store.Alerts(ctx, a.service.Engine.Cluster, a.read) {
		if err != nil {
			return err
		}
		a.mu.Lock()
		a.last[stored.Subject] = stored
		a.read = stored.Sequence
		a.mu.Unlock()
	}
	return nil
}

// raised returns the alerts that have not cleared.
func (a *alerter) raised() (alerts []projectors.Alert) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, subject := range slices.Sorted(maps.Keys(a.last)) {
		if alert := a.last[subject].Alert; alert.State == projectors.Stuck && (alert.Roll != "") == a.ofRolls {
			alerts = append(alerts, alert)
		}
	}
	return alerts
}

// look clears an alert only when it has seen that nothing is stuck.
func (a *alerter) look(ctx context.Context, replica *Replica) error {
	held, unknown, err := a.held(ctx, replica)
	if err != nil {
		return err
	}
	var changes []projectors.Alert
	for subject, alert := range held {
		if a.last[subject].Alert.State != projectors.Stuck && time.Since(alert.Since) >= a.service.StuckAfter {
			changes = append(changes, alert)
		}
	}
	for _, alert := range a.raised() {
		if _, still := held[alert.Subject()]; !still && !unknown[alert.Subject()] && alert.Target.Kind.Orchestrator() == replica.orchestrator {
			alert.State = projectors.Cleared
			alert.Blockers = nil
			changes = append(changes, alert)
		}
	}
	return a.announce(ctx, changes)
}

func (a *alerter) announce(ctx context.Context, changes []projectors.Alert) error {
	for _, alert := range changes {
		alert.At = time.Now().UTC()
		announcement, err := projectors.AnnounceAlert(alert)
		if err == nil {
			err = a.service.Store.PutAlert(ctx, announcement, a.last[alert.Subject()].Sequence)
		}
		if err != nil {
			return err
		}
		zerolog.Ctx(ctx).Warn().Stringer("target", alert.Target).Str("subject", alert.Subject()).Str("state", string(alert.State)).Msg("alert")
	}
	return a.catchUp(ctx)
}

// held returns, by subject, the open drains and the cordoned nodes that a budget holds, and the nodes that could not be read.
func (a *alerter) held(ctx context.Context, replica *Replica) (held map[string]projectors.Alert, unknown map[string]bool, _ error) {
	s := a.service
	held = map[string]projectors.Alert{}
	unknown = map[string]bool{}
	ids, err := s.Store.Claimed(ctx, s.Engine.Cluster, replica.orchestrator)
	if err != nil {
		return nil, nil, err
	}
	for _, id := range ids {
		v, _, err := s.Store.Status(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		alert := projectors.Alert{State: projectors.Stuck, Cluster: s.Engine.Cluster, Target: v.Target, Drain: id, Since: v.StartedAt, Blockers: v.Blockers}
		if a.last[alert.Subject()].Alert.State != projectors.Stuck && v.ID != "" && time.Since(v.StartedAt) >= s.StuckAfter {
			if j, err := journal.Load(ctx, s.Store, id); err == nil { // the status may be behind
				v = j.Drain.Verdict()
				alert.Blockers = v.Blockers
			}
		}
		if v.ID != "" && !v.State.Ended() {
			held[alert.Subject()] = alert
		}
	}
	adapter, err := s.Engine.Adapter(replica.orchestrator)
	budgeted, hasBudgets := adapter.(port.Budgeted)
	if !hasBudgets || replica.noticer == nil {
		return held, unknown, err
	}
	nodes := replica.noticer.closedMachines()
	for _, alert := range a.raised() {
		if alert.Target.Kind == events.KindNode && !slices.Contains(nodes, alert.Target.Name) {
			nodes = append(nodes, alert.Target.Name)
		}
	}
	for _, node := range nodes {
		alert := projectors.Alert{State: projectors.Stuck, Cluster: s.Engine.Cluster, Target: events.Target{Kind: events.KindNode, Name: node}}
		if _, drained := held[alert.Subject()]; drained {
			continue
		}
		alert.Since, alert.Blockers, err = budgeted.HeldByBudgets(ctx, node)
		if err != nil {
			unknown[alert.Subject()] = true
			zerolog.Ctx(ctx).Warn().Err(err).Str("node", node).Msg("cannot tell whether a budget holds a cordoned node")
		} else if len(alert.Blockers) > 0 {
			held[alert.Subject()] = alert
		}
	}
	return held, unknown, nil
}
