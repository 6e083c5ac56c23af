package fsm

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// The guard's patience, where none is given. Each is well within the limit of the tool that it is for.
const (
	// A spot notice gives two minutes, in which the pods must also stop.
	spotPatience = 45 * time.Second
	// The cluster autoscaler abandons a scale-down once an eviction has failed for two minutes.
	autoscalerPatience = 90 * time.Second
	// EKS and the system-upgrade-controller fail a drain after 15 minutes.
	defaultPatience = 10 * time.Minute
)

// patience goes by the node's mark, and by the user who asks.
func (d *Drain) patience(by string) time.Duration {
	is := func(tool string) bool {
		return strings.Contains(d.target.lastTool, tool) || strings.Contains(by, tool)
	}
	switch given := d.opened.Policy.Guard.Patience; {
	case given > 0:
		return time.Duration(given)
	case is("node-termination-handler"), is("karpenter") && d.target.Spot:
		return spotPatience
	case is("cluster-autoscaler"):
		return autoscalerPatience
	}
	return defaultPatience
}

// givesWayAt counts from the first request of the tool's run, as the tools' own limits do.
func (d *Drain) givesWayAt(request events.Eviction, now time.Time) time.Time {
	if d.beginsRun(request, now) {
		return now.Add(d.patience(request.By))
	}
	return d.guard.beganAt.Add(d.patience(request.By))
}

func (d *Drain) isOutOfPatience(request events.Eviction, now time.Time) bool {
	return !now.Before(d.givesWayAt(request, now))
}

// Guarding returns what puts the drain under the guard, if it is not yet. Rules are those of --rules.
func (d *Drain) Guarding(guard events.Guard, rules string) []events.Event {
	terms := d.opened.Terms
	if terms.Policy.Guard.On() {
		return nil
	}
	terms.Policy.Guard = guard
	if !terms.Policy.Act {
		terms.Policy.PodRules = rules
	}
	return []events.Event{{Type: events.TypeTakeOver, TakeOver: &terms}}
}

// Answer is the rule for "may the tool evict this pod now?". It returns the request with its answer, and for a refusal
// what the tool's user is told.
func (d *Drain) Answer(request events.Eviction, now time.Time) (answered events.Eviction, refusal string) {
	request.Answer = events.Allowed
	request.Cause = d.causeAgainst(request)
	switch {
	case request.Cause.Reason == "":
		return request, ""
	case d.isOutOfPatience(request, now):
		request.Answer = events.GaveWay
		return request, ""
	}
	request.Answer = events.Refused
	return request, d.explainRefusal(request, now)
}

func (d *Drain) causeAgainst(request events.Eviction) events.Blocker {
	// Only a guarded node's requests get here, so an annotation from before its closing has gone since.
	wasOffEarlier := d.target.Unguarded && d.target.Rev < request.ClosedRev
	switch {
	case d.State().Ended():
		return events.Blocker{}
	case wasOffEarlier && d.opened.Policy.Guard.On():
		return unread
	case !d.guarded():
		return events.Blocker{}
	case request.OfGuard:
		return d.causeToHold(request)
	case !d.gentle():
		return events.Blocker{}
	}
	cause := d.causeToSpare(request.UID)
	if cause.Reason != "" {
		cause.Workload = request.Workload
	}
	return cause
}

// causeToHold returns the most telling of what the tool must wait for.
func (d *Drain) causeToHold(request events.Eviction) events.Blocker {
	if !d.opened.Policy.Guard.Hold {
		return events.Blocker{}
	}
	if d.guard.hasListedAnew(request) && !d.guard.gaveWay {
		return events.Blocker{Reason: events.ReasonRunning, Message: "the tool has begun again, and may be about to ask for more pods"}
	}
	if d.Released() && !d.guard.missedClosing(request) {
		return events.Blocker{}
	}
	blockers := d.blockersOf(proofs())
	if len(blockers) == 0 {
		return unread
	}
	telling := slices.IndexFunc(blockers, func(b blocker) bool { return b.Reason != events.ReasonRunning && b.Reason != events.ReasonDrainOrder })
	first := max(telling, 0)
	return d.worded(blockers[first : first+1])[0]
}

// unread is the cause for which a request is worth asking again in a moment.
var unread = events.Blocker{Reason: events.ReasonStaleView, Message: "has yet to be read, with the other pods of its node"}

// causeToSpare puts the workload to the rule by which a gentle drain evicts.
func (d *Drain) causeToSpare(uid string) events.Blocker {
	m := d.scope.members[uid]
	switch {
	case m != nil && m.status != events.Running:
		return events.Blocker{}
	case d.view.stale != "":
		return events.Blocker{Reason: events.ReasonStaleView, Message: "keeps running while allclear cannot see the cluster: " + d.view.stale}
	case m == nil || !d.view.synced || slices.ContainsFunc(d.scope.order, d.lacksMarks):
		return unread
	case m.Controller.Kind == "ReplicaSet" && m.replicas == nil && d.markHold(m).Reason == "":
		return unread
	}
	asked := d.onceAskedFor(m)
	return asked.evictionHold(m, asked.currentWave())
}

// onceAskedFor returns the drain with the tool's wishes open again, if it had not asked for the workload. One that
// evicts in tiers may be about to ask for those that come before it.
func (d *Drain) onceAskedFor(m *member) *Drain {
	if d.isAskedFor(m) {
		return d
	}
	trial := *d
	trial.guard.askedAnewAt = d.now
	return &trial
}

func (d *Drain) lacksMarks(m *member) bool { return m.status == events.Running && !m.Marks.Read }

func (d *Drain) explainRefusal(request events.Eviction, now time.Time) string {
	what := strings.TrimPrefix(request.Cause.Workload+": "+request.Cause.Message, ": ")
	if request.OfGuard {
		what = "this drain is held until the node's work has really stopped: " + what
	}
	return fmt.Sprintf("%s. The guard gives way at %s, or at once after: kubectl annotate node %s %s=off",
		what, d.givesWayAt(request, now).UTC().Format(time.RFC3339), d.opened.Target.Name, events.MarkGuard)
}
