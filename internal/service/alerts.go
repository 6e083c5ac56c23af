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
	"github.com/allclear-io/allclear/fsm"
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
	a.repeat(ctx, 30*time.Second, "could not look for stuck drains", a.lookAtDrains)
}

// repeat catches up and looks, a few times within StuckAfter and at least once within the longest pause.
func (a *alerter) repeat(ctx context.Context, longestPause time.Duration, warning string, look func(context.Context) error) {
	pause := min(max(a.service.StuckAfter/4, 250*time.Millisecond), longestPause)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := a.catchUp(ctx)
		if err == nil {
			err = look(ctx)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, port.ErrConflict) {
			zerolog.Ctx(ctx).Warn().Err(err).Msg(warning)
		}
	}, pause)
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
		alert := a.last[subject].Alert
		ofRoll := alert.Roll != ""
		if alert.State == projectors.Stuck && ofRoll == a.ofRolls {
			alerts = append(alerts, alert)
		}
	}
	return alerts
}

// findings are what one look has found, by subject.
type findings struct {
	// held has the alert that each would get.
	held    map[string]projectors.Alert
	unknown map[string]bool
}

func newFindings() findings {
	return findings{held: map[string]projectors.Alert{}, unknown: map[string]bool{}}
}

func (f findings) hold(alert projectors.Alert) { f.held[alert.Subject()] = alert }

// caseOf puts a subject's last alert beside what has been found of it.
func (a *alerter) caseOf(subject string, found findings) fsm.AlertCase {
	last := a.last[subject].Alert
	alert, held := found.held[subject]
	return fsm.AlertCase{
		OfRoll:     a.ofRolls,
		Held:       held,
		Since:      alert.Since,
		Reason:     firstReason(alert),
		Unknown:    found.unknown[subject],
		Raised:     last.State == projectors.Stuck,
		LastSince:  last.Since,
		LastReason: firstReason(last),
	}
}

func firstReason(alert projectors.Alert) events.Reason {
	if len(alert.Blockers) == 0 {
		return ""
	}
	return alert.Blockers[0].Reason
}

func (a *alerter) raises(subject string, found findings) bool {
	return a.caseOf(subject, found).Raises(a.service.StuckAfter, time.Now())
}

// changes returns the alerts that are due, and the clearings of those among the raised that are over.
func (a *alerter) changes(found findings, raised []projectors.Alert) (changes []projectors.Alert) {
	for _, subject := range slices.Sorted(maps.Keys(found.held)) {
		if a.raises(subject, found) {
			changes = append(changes, found.held[subject])
		}
	}
	for _, alert := range raised {
		if a.caseOf(alert.Subject(), found).Clears() {
			alert.State = projectors.Cleared
			alert.Blockers = nil
			changes = append(changes, alert)
		}
	}
	return changes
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

// lookAtDrains looks at each orchestrator for which this process acts.
func (a *alerter) lookAtDrains(ctx context.Context) error {
	for _, replica := range a.service.replicas {
		if !replica.acting.Load() || replica.ready() != nil {
			continue
		}
		found := newFindings()
		if err := a.findOpenDrains(ctx, replica, found); err != nil {
			return err
		}
		if err := a.findCordonedNodes(ctx, replica, found); err != nil {
			return err
		}
		own := slices.DeleteFunc(a.raised(), func(alert projectors.Alert) bool {
			return alert.Target.Kind.Orchestrator() != replica.orchestrator
		})
		if err := a.announce(ctx, a.changes(found, own)); err != nil {
			return err
		}
	}
	return nil
}

func (a *alerter) findOpenDrains(ctx context.Context, replica *Replica, found findings) error {
	s := a.service
	ids, err := s.Store.Claimed(ctx, s.Engine.Cluster, replica.orchestrator)
	if err != nil {
		return err
	}
	for _, id := range ids {
		status, _, err := s.Store.Status(ctx, id)
		if err != nil {
			return err
		}
		if status.ID != "" && !status.State.Ended() {
			a.holdDrain(ctx, status, found)
		}
	}
	return nil
}

// holdDrain reads the drain's log before an alert is raised, since its status may be behind.
func (a *alerter) holdDrain(ctx context.Context, status events.Verdict, found findings) {
	alert := projectors.Alert{
		State: projectors.Stuck, Cluster: a.service.Engine.Cluster,
		Target: status.Target, Drain: status.ID, Since: status.StartedAt, Blockers: status.Blockers,
	}
	alone := newFindings()
	alone.hold(alert)
	if a.raises(alert.Subject(), alone) {
		if j, err := journal.Load(ctx, a.service.Store, status.ID); err == nil {
			status = j.Drain.Verdict()
		}
	}
	if !status.State.Ended() {
		alert.Blockers = status.Blockers
		found.hold(alert)
	}
}

// findCordonedNodes adds those that have no open drain, and that a budget holds.
func (a *alerter) findCordonedNodes(ctx context.Context, replica *Replica, found findings) error {
	s := a.service
	adapter, err := s.Engine.Adapter(replica.orchestrator)
	if err != nil || replica.orchestrator != events.Kubernetes || replica.noticer == nil {
		return err
	}
	nodes := replica.noticer.closedMachines()
	for _, alert := range a.raised() {
		if alert.Target.Kind == events.KindNode && !slices.Contains(nodes, alert.Target.Name) {
			nodes = append(nodes, alert.Target.Name)
		}
	}
	for _, node := range nodes {
		alert := projectors.Alert{State: projectors.Stuck, Cluster: s.Engine.Cluster, Target: events.Target{Kind: events.KindNode, Name: node}}
		if _, drained := found.held[alert.Subject()]; drained {
			continue
		}
		alert.Since, alert.Blockers, err = adapter.HeldByBudgets(ctx, node)
		if err != nil {
			found.unknown[alert.Subject()] = true
			zerolog.Ctx(ctx).Warn().Err(err).Str("node", node).Msg("cannot tell whether a budget holds a cordoned node")
			continue
		}
		if len(alert.Blockers) > 0 {
			found.hold(alert)
		}
	}
	return nil
}

// alertOnce publishes an alert that nothing clears. It has a subject of its own, so only the first replica to try stores it.
func (s *Service) alertOnce(ctx context.Context, alert projectors.Alert) {
	alert.Cluster = s.Engine.Cluster
	alert.At = time.Now().UTC()
	announcement, err := projectors.AnnounceAlert(alert)
	if err == nil {
		err = journal.Retry(ctx, func() error {
			if err := s.Store.PutAlert(ctx, announcement, 0); !errors.Is(err, port.ErrConflict) {
				return err
			}
			return nil
		})
	}
	zerolog.Ctx(ctx).Warn().Err(err).Stringer("target", alert.Target).Str("subject", alert.Subject()).Str("state", string(alert.State)).Msg("alert")
}
