package roll

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// looking is one look at a target.
type looking struct {
	*Roll
	target events.RollTarget
	needs  fsm.RollNeeds
	sight  fsm.RollSight
}

// look reads the admissions before the cluster. So whatever another roll has done since shows in the cluster, or
// fails the write of this one's admission.
func (r *Roll) look(ctx context.Context, target events.RollTarget, needs fsm.RollNeeds) (fsm.RollSight, error) {
	l := &looking{Roll: r, target: target, needs: needs}
	for _, read := range []func(context.Context) error{
		l.admissions, l.verdict, l.membership, l.pool, l.machine, l.forecast, l.closer, l.shortfalls,
	} {
		if err := read(ctx); err != nil {
			return fsm.RollSight{}, err
		}
	}
	return l.sight, nil
}

func (l *looking) admissions(ctx context.Context) error {
	if !l.needs.Admissions {
		return nil
	}
	admissions, err := l.Rolls.Log.Admissions(ctx)
	l.sight.Admissions = admissions.RollAdmissions
	return err
}

func (l *looking) verdict(ctx context.Context) error {
	if !l.needs.Workloads || l.target.Drain == "" {
		return nil
	}
	j, err := l.Drains.Load(ctx, l.target.Drain)
	if isUnreadable(err) { // nothing is then taken for stopped but what the cluster shows so
		return nil
	}
	if err == nil {
		l.sight.Verdict = j.Drain.Verdict()
	}
	return err
}

func (l *looking) membership(ctx context.Context) error {
	if !l.needs.Member {
		return nil
	}
	node := l.Selection
	node.Name = cmp.Or(l.target.Target.Node, l.target.Target.Name)
	machines, err := l.Service.Machines(ctx, wire.Request{Target: node})
	l.sight.Member = len(machines) > 0
	return err
}

func (l *looking) pool(ctx context.Context) (err error) {
	if !l.needs.Pool {
		return nil
	}
	l.sight.Nodes, err = l.nodes(ctx, l.Selection)
	if err != nil {
		return err
	}
	strays := map[string]bool{}
	for _, uid := range l.needs.Own {
		strays[uid] = true
	}
	for _, node := range l.sight.Nodes {
		delete(strays, node.UID)
	}
	if len(strays) == 0 || !l.BySelector {
		return nil
	}
	all, err := l.nodes(ctx, events.Target{Kind: l.Selection.Kind})
	for _, node := range all {
		if strays[node.UID] {
			l.sight.Nodes = append(l.sight.Nodes, node)
		}
	}
	return err
}

// nodes returns those that a selection picks, as the targets that they would be.
func (r *Roll) nodes(ctx context.Context, selection events.Target) (nodes []fsm.RollPoolNode, _ error) {
	machines, err := r.Service.Machines(ctx, wire.Request{Target: selection})
	if err != nil {
		return nil, err
	}
	for _, machine := range machines {
		target, err := r.Narrow(machine.Target)
		if err != nil {
			return nil, err
		}
		node := fsm.RollPoolNode{Target: target, UID: machine.UID, Zone: machine.Zone, Closed: machine.Closed, Ready: machine.Ready}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (r *Roll) members(ctx context.Context) ([]events.RollTarget, error) {
	nodes, err := r.nodes(ctx, r.Selection)
	return fsm.AsTargets(nodes), err
}

func (l *looking) machine(ctx context.Context) error {
	if !l.needs.Target || !l.target.Target.Kind.IsMachine() {
		return nil
	}
	request := wire.Request{Target: l.target.Target, Daemons: l.needs.Daemons, Missed: l.needs.Missed}
	machines, err := l.Service.Machines(ctx, request)
	if err != nil || len(machines) == 0 {
		return err
	}
	machine := machines[0]
	sight := &l.sight
	sight.Found = true
	sight.UID = machine.UID
	sight.Ready = machine.Ready
	sight.Closed = machine.Closed
	sight.Foreign = machine.Foreign
	sight.Open = !machine.Closed && machine.UID != "" // the first release's service gives neither
	sight.Boot = machine.Boot
	sight.Rebooted = machine.BootedSince(l.target.Boot)
	sight.Uptime = machine.Uptime
	sight.Daemons = machine.Daemons
	sight.Removed = machine.Removed
	return nil
}

// forecast reads what a drain would stop, and all that there is to know of a target that is no machine.
func (l *looking) forecast(ctx context.Context) error {
	needed := l.needs.Target
	if l.target.Target.Kind.IsMachine() {
		needed = l.needs.Workloads && l.sight.Found
	}
	if !needed {
		return nil
	}
	request := l.RequestFor(l.target.Target, true)
	request.Glance = true
	// A kubelet is asked only if it answered the drain and is ready, since a silent one holds the look up.
	wasListed := l.sight.Verdict.NodeChecked && l.target.Target.Kind == events.KindNode
	request.Recordless = wasListed && l.sight.Ready
	forecast, err := l.Service.Predict(ctx, request)
	if errors.Is(err, port.ErrNotFound) {
		l.sight.Found = false
		return nil
	}
	if err == nil {
		noteForecast(&l.sight, forecast, wasListed)
	}
	return err
}

func noteForecast(sight *fsm.RollSight, forecast wire.Forecast, wasListed bool) {
	presence := forecast.Presence
	sight.Found = true
	sight.UID = forecast.UID
	isKnown := presence.Open || presence.Closed // an older service cannot ask
	sight.Unlisted = wasListed && isKnown && !presence.Listed
	sight.Open = sight.Open || presence.Open
	seenClosed := sight.Closed || presence.Closed
	sight.Closed = seenClosed && !sight.Open
	for i, name := range forecast.Stops {
		workload := fsm.RollWorkload{Name: name}
		if i < len(presence.UIDs) {
			workload.UID = presence.UIDs[i]
		}
		sight.Running = append(sight.Running, workload)
	}
}

// closer finds who may have closed the target: one of its drains, or a roll that no command runs.
func (l *looking) closer(ctx context.Context) error {
	if !l.needs.Closer || !l.sight.Closed {
		return nil
	}
	latest, err := l.Drains.Latest(ctx, l.target.Target)
	if err != nil {
		return err
	}
	for _, pointer := range latest {
		told, err := l.askWhoClosed(ctx, pointer.ID)
		if err == nil && !told {
			err = l.searchWhoClosed(ctx)
		}
		if err != nil {
			return err
		}
	}
	if !l.needs.Admissions {
		return nil
	}
	others, err := l.Rolls.All(ctx, wire.RollQuery{Unsettled: true})
	for _, other := range others {
		if !slices.Contains(l.sight.Admissions.Live, other.Run) {
			l.sight.Debts = append(l.sight.Debts, other.Debts()...)
		}
	}
	return err
}

// askWhoClosed reports whether the drain ends the search: it is the roll's own, or it closed the target.
func (l *looking) askWhoClosed(ctx context.Context, id string) (told bool, _ error) {
	if slices.Contains(l.target.Drains, id) {
		return true, nil
	}
	j, err := l.Drains.Load(ctx, id)
	if isUnreadable(err) {
		return false, nil
	}
	if err != nil || j.Drain.Opened().UID != l.sight.UID || !fsm.ClosedItsTarget(j.Log) {
		return false, err
	}
	l.sight.ClosedBy = id
	l.sight.ClosedByOpenedAt = j.Began()
	return true, nil
}

// searchWhoClosed goes back through the target's drains, since the latest found it closed.
func (l *looking) searchWhoClosed(ctx context.Context) error {
	auditor, err := l.Drains.Auditor()
	if err != nil {
		return err
	}
	target := l.target.Target
	query := wire.Query{Cluster: l.Rolls.Cluster, Target: events.Target{Kind: target.Kind, Namespace: target.Namespace, Name: target.Name}}
	ids, _, err := wire.FindAll(ctx, auditor, query)
	for _, id := range ids {
		told, err := l.askWhoClosed(ctx, id)
		if told || err != nil {
			return err
		}
	}
	return err
}

// shortfalls asks after the owners whose replacements the target's drain did not wait for.
func (l *looking) shortfalls(ctx context.Context) error {
	if !l.needs.Shortfalls || l.target.Drain == "" {
		return nil
	}
	j, err := l.Drains.Load(ctx, l.target.Drain)
	if isUnreadable(err) {
		return nil
	}
	if err != nil || !j.Drain.Opened().Policy.Reopens {
		return err
	}
	var owners []events.Owner
	for _, event := range j.Log {
		if event.Check != nil && event.Check.Gates != nil {
			owners = slices.DeleteFunc(slices.Clone(event.Check.Gates.Owners), func(owner events.Owner) bool { return !fsm.AwaitsReopening(owner) })
		}
	}
	if len(owners) == 0 {
		return nil
	}
	machines, err := l.Service.Machines(ctx, wire.Request{Target: l.target.Target, Awaited: owners})
	if len(machines) > 0 {
		l.sight.Shortfalls = machines[0].Shortfalls
	}
	return err
}
