package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// noticedBy is who opens a drain that another tool runs.
const noticedBy = "allclear serve"

// allClear is the claim that a drain is complete. Its methods restate docs/concepts/evidence.md in terms of the
// truth. What was so both before and after the last read was so during it, and the read had to see it.
type allClear struct {
	finalRead
	verdict       events.Verdict
	asked         events.Policy
	drain         *drain
	earlier       []*drain
	others        []*drain
	anyoneVouched bool
}

func (c allClear) faults() (faults []string) {
	fail := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	c.checkTarget(fail)
	c.checkProcesses(fail)
	c.checkGrades(fail)
	c.checkGates(fail)
	return faults
}

type failFunc func(format string, args ...any)

func (c allClear) ofNode() bool { return c.verdict.Target.Kind.IsMachine() }

func (c allClear) inScope(p model.Process) bool {
	if !c.ofNode() {
		return p.App == c.verdict.Target.Name
	}
	// Nomad's own drain says whether system jobs stay, and shows it by asking them to stop before they are written off.
	stays := p.Daemon && !c.verdict.Policy.EvictDaemons
	if c.verdict.Target.Kind == events.KindNomadNode {
		stays = p.Daemon && p.AskedAt.Equal(p.WrittenOffAt) && (c.verdict.Policy.IgnoreSystem || !c.verdict.Policy.Act)
	}
	return p.Node == c.verdict.Target.Name && !stays
}

func (c allClear) member(id string) (events.WorkloadVerdict, bool) {
	i := slices.IndexFunc(c.verdict.Workloads, func(w events.WorkloadVerdict) bool { return w.UID == id })
	if i < 0 {
		return events.WorkloadVerdict{}, false
	}
	return c.verdict.Workloads[i], true
}

// attested reports whether the verdict owns up to resting on someone's word.
func (c allClear) attested() bool {
	return c.verdict.Evidence != events.Confirmed && len(c.verdict.Attestations) > 0 && c.anyoneVouched
}

func (c allClear) checkTarget(fail failFunc) {
	if name := c.verdict.Target.Name; !c.ofNode() {
		if c.before.Apps[name].Wanted > 0 && c.after.Apps[name].Wanted > 0 {
			fail("%s still wants replicas", name)
		}
		return
	}
	before := c.before.Machines[c.verdict.Target.Name]
	after := c.after.Machines[c.verdict.Target.Name]
	if before.ClosedAt.IsZero() && after.ClosedAt.IsZero() {
		fail("the node admits work")
	}
	began := c.drain.openedAt
	if closedAt := before.ClosedAt; c.drain.Log[0].Opened.By == noticedBy && closedAt.Before(began) {
		began = closedAt // another tool's drain begins with the closing
	}
	switch listed := !after.ListedAt.Before(c.before.At); {
	case c.verdict.NodeChecked && !listed:
		fail("the kubelet gave no list, and the verdict says that it did")
	case c.attested():
	case c.asked.RequireNodeCheck && !c.verdict.NodeChecked:
		fail("the kubelet's list was required, and not read")
	case c.verdict.Heard == events.SignReadiness:
		if before.Unreachable && after.Unreachable {
			fail("it goes by the readiness of a node that is unreachable")
		}
	case after.AliveAt.Before(began):
		fail("the machine has been silent since before the drain began")
	}
}

func (c allClear) checkProcesses(fail failFunc) {
	for id, p := range c.after.Processes {
		earlier := c.before.Processes[id]
		if !p.Alive() || !earlier.Alive() || !c.inScope(earlier) {
			continue
		}
		switch w, listed := c.member(id); {
		case listed && (w.Evidence == events.Attested || w.Evidence == events.Presumed): // checkGrades judges those
		case !listed && c.attested() && (c.ofNode() || slices.ContainsFunc(c.verdict.Attestations, func(s events.Statement) bool { return s.Workload == "lost-records" })):
		case !listed && !c.verdict.NodeChecked && c.unseen(p):
		default:
			fail("%s still runs", id)
		}
	}
}

// unseen reports whether the process lost its record while no drain watched, and nothing else tells of it.
func (c allClear) unseen(p model.Process) bool {
	if p.Stranded && !p.Lost && c.ofNode() {
		return false // its node's events show the absence
	}
	if p.WrittenOffAt.IsZero() || p.StartedAt.Before(c.drain.openedAt) && p.WrittenOffAt.After(c.drain.syncedAt) {
		return false
	}
	for _, d := range c.earlier {
		for _, w := range d.Drain.Verdict().Workloads {
			// A node's drains hand on all that they saw. Others hand on what was asked to stop.
			if w.UID == p.ID && w.Status != events.Ignored && (c.ofNode() && !p.Daemon || !w.AskedAt.IsZero()) {
				return false
			}
		}
	}
	return !c.leftByAnotherTarget(p)
}

// leftByAnotherTarget reports whether another target's drain saw the process asked to stop, and its record went
// before this drain opened, within its grace period.
func (c allClear) leftByAnotherTarget(p model.Process) bool {
	withinGrace := c.drain.openedAt.Before(p.AskedAt.Add(p.Grace))
	if !withinGrace || !p.WrittenOffAt.Before(c.drain.openedAt) || c.drain.skewed {
		return false
	}
	sawAsked := func(w events.WorkloadVerdict) bool { return w.UID == p.ID && w.Status == events.Stopping }
	return slices.ContainsFunc(c.others, func(d *drain) bool { return slices.ContainsFunc(d.Drain.Verdict().Workloads, sawAsked) })
}

func (c allClear) checkGrades(fail failFunc) {
	if c.verdict.Evidence == events.Presumed && !c.asked.AcceptPresumed {
		fail("it is presumed, which was not accepted")
	}
	if c.verdict.Evidence == events.Attested && !c.attested() {
		fail("it is attested, and nobody vouched")
	}
	for _, w := range c.verdict.Workloads {
		p := c.after.Processes[w.UID]
		if p.StartedAt.IsZero() {
			continue
		}
		switch m := c.after.Machines[p.Node]; w.Evidence {
		case events.Confirmed:
			if !p.EndedAt.IsZero() && (m.AliveAt.Before(p.EndedAt) || p.Lost && m.BootedAt.Before(p.EndedAt)) {
				fail("%s is confirmed, and its node cannot have seen it end", w.UID)
			}
		case events.Attested:
			if !c.attested() {
				fail("%s is attested, and the verdict does not say so", w.UID)
			}
		case events.Presumed:
			if c.verdict.Evidence != events.Presumed {
				fail("%s is presumed, and the verdict does not say so", w.UID)
			}
			if p.Alive() && (p.WrittenOffAt.IsZero() || m.AliveAt.Before(p.AskedAt.Add(p.Grace))) {
				fail("%s is presumed, and its node was not alive after its grace period", w.UID)
			}
		}
	}
}

func (c allClear) checkGates(fail failFunc) {
	if c.asked.PreDrain && !c.drain.hookSucceeded {
		fail("the pre-drain hook has not succeeded")
	}
	for _, volume := range c.after.Volumes {
		p := c.before.Processes[volume.Process]
		w, listed := c.member(p.ID)
		// An attestation covers the mounts of a machine that is said to be off.
		if !c.asked.SkipVolumes && slices.Contains(c.before.Volumes, volume) && c.inScope(p) && (c.ofNode() || listed) &&
			w.Status != events.Ignored && (!volume.Mount || c.ofNode() && !c.attested()) {
			fail("the volume of %s is still attached", p.ID)
		}
	}
	for _, disk := range c.after.Copying {
		if !c.asked.SkipData && c.ofNode() && slices.Contains(c.before.Copying, disk) {
			fail("the disk of %s is still being copied", disk.Process)
		}
	}

	quietSince := c.drain.openedAt
	lost := map[string][]model.Process{}
	for _, w := range c.verdict.Workloads {
		p := c.after.Processes[w.UID]
		if w.Evidence == events.Confirmed && p.EndedAt.After(quietSince) {
			quietSince = p.EndedAt
		}
		if w.Status == events.Stopped && w.Owner != "" && !p.AskedAt.IsZero() {
			lost[p.App] = append(lost[p.App], p)
		}
	}
	if quiet := c.after.At.Sub(quietSince); quiet < time.Duration(c.asked.Settle) {
		fail("it settled for %s of %s", quiet, c.asked.Settle)
	}
	for app, processes := range lost {
		if c.asked.WaitReplacements && !c.replaced(c.before.Apps[app], processes) && !c.replaced(c.after.Apps[app], processes) {
			fail("%s lacks a ready replacement", app)
		}
	}
}

// replaced reports whether an app has all that it wants, or a new, ready replica for each that it lost.
func (c allClear) replaced(app model.Replicas, lost []model.Process) bool {
	if c.asked.Reopens { // what has no place until the node is back is waited for then
		app.Ready = slices.Concat(app.Ready, app.Unplaced)
	}
	first := slices.MinFunc(lost, func(a, b model.Process) int { return a.AskedAt.Compare(b.AskedAt) })
	since := first.AskedAt.Truncate(time.Second) // the API's precision
	fresh := slices.DeleteFunc(slices.Clone(app.Ready), func(madeAt time.Time) bool { return madeAt.Before(since) })
	return len(app.Ready) >= app.Wanted || len(fresh) >= len(lost)
}
