package simulation

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

const (
	// guardLag is how long the guard may take to learn of a change in the cluster.
	guardLag = time.Second
	// takeOverTime is how long the guard's pods may go untended after a replica's fault.
	takeOverTime = 10 * time.Second
	// storePatience is how long a replica without its store refuses, before it lets evictions pass.
	storePatience = 15 * time.Second
	// usualPatience is the guard's for each of these tools, unless it is given one.
	usualPatience = 10 * time.Minute
)

// yes says why an eviction was let pass. Each but the first excuses what follows from that eviction alone.
type yes string

const (
	considered yes = "considered"
	unanswered yes = "unanswered"
	storeless  yes = "storeless"
	uninformed yes = "uninformed"
	impatient  yes = "impatient"
	unguarded  yes = "unguarded"
)

// webhookCall is one call to the guard, made for one eviction.
type webhookCall struct {
	run    *toolRun
	pod    kubemodel.Record
	madeAt time.Time
	// by is nil if the call reached no replica.
	by      *process
	refusal string
	fault   error
	// broken is set if a living replica did not answer.
	broken bool
}

// guardOracle holds the guard to its promises, by the model's processes. It uses its oracle's lock.
type guardOracle struct {
	*oracle
	policy events.Guard
	// stoppedBy holds the yes by which the tool stopped each process.
	stoppedBy map[string]yes
	// offAt is zero while the node is guarded. untendedUntil is when the latest fault of a replica has been got over.
	offAt, untendedUntil time.Time
	// behindUntil is when the guard's watches have caught up.
	behindUntil time.Time
	episode
}

// episode is what has happened since the node was last open.
type episode struct {
	reopenedAt time.Time
	// firstAskAt is the first eviction, and firstAnswerAt the first that the guard answered with its store.
	firstAskAt, firstAnswerAt time.Time
	// lastRefusalAt is the latest refusal that is in the log, and unloggedRefusalAt the latest that is not.
	lastRefusalAt, unloggedRefusalAt time.Time
	// holdEndedAt is when a guard pod last went, and holdEndedBy why.
	holdEndedAt time.Time
	holdEndedBy yes
	// These are of the tool's latest run.
	run      *toolRun
	listedAt time.Time
	sawGuard bool
}

func (o *guardOracle) step(format string, args ...any) {
	o.steps = append(o.steps, o.stamp(format, args...))
}

func (o *guardOracle) patience() time.Duration {
	return cmp.Or(time.Duration(o.policy.Patience), usualPatience)
}

func (o *guardOracle) began(run *toolRun) {
	defer o.lock()()
	o.step("%s begins, sparing %q", run.user, run.spares)
	run.isRerun = o.run != nil
	o.run = run
	o.sawGuard = false
}

func (o *guardOracle) reopened() {
	defer o.lock()()
	o.episode = episode{reopenedAt: time.Now()}
}

func (o *guardOracle) setOff(off bool) {
	defer o.lock()()
	if !off {
		o.offAt = time.Time{}
	} else if o.offAt.IsZero() {
		o.offAt = time.Now()
	}
}

// disturbed says that no replica may be acting for so long.
func (o *guardOracle) disturbed(pause time.Duration) {
	defer o.lock()()
	if until := time.Now().Add(pause + takeOverTime); until.After(o.untendedUntil) {
		o.untendedUntil = until
	}
}

// lagged says that the guard's watches are behind for so long.
func (o *guardOracle) lagged(pause time.Duration) {
	o.disturbed(pause)
	defer o.lock()()
	if until := time.Now().Add(pause + guardLag); until.After(o.behindUntil) {
		o.behindUntil = until
	}
}

func (o *guardOracle) listed(pods []kubemodel.Record) {
	defer o.lock()()
	o.listedAt = time.Now()
	o.sawGuard = o.sawGuard || slices.ContainsFunc(pods, kubemodel.Record.OfGuard)
}

func (o *guardOracle) asked() {
	defer o.lock()()
	if o.firstAskAt.IsZero() {
		o.firstAskAt = time.Now()
	}
}

func (c webhookCall) metOutage() bool {
	_, until := c.by.storeOutage()
	return c.madeAt.Before(until)
}

// logged returns the last event of any drain that is wanted, or the zero event.
func (o *guardOracle) logged(since time.Time, wanted func(events.Event) bool) events.Event {
	for _, d := range slices.Backward(o.drains) {
		for _, event := range slices.Backward(d.Log) {
			if !event.At.Before(since) && wanted(event) {
				return event
			}
		}
	}
	return events.Event{}
}

func (o *guardOracle) hasRelease() bool {
	return !o.firstAskAt.IsZero() && o.logged(o.firstAskAt, func(e events.Event) bool { return e.Release }).N > 0
}

func gaveWay(e events.Event) bool { return e.Eviction != nil && e.Eviction.Answer == events.GaveWay }

// refused requires that the guard was entitled to that, and that its cause is in the log.
func (o *guardOracle) refused(call webhookCall) {
	defer o.lock()()
	why, _, _ := strings.Cut(call.refusal, ". The guard gives way")
	o.step("%s refuses %s: %s", call.by.name, call.pod.Name, why)
	knowsItIsOff := !o.offAt.IsZero() && call.madeAt.Sub(o.offAt) > guardLag && call.madeAt.After(o.behindUntil)
	if knowsItIsOff {
		o.broken("%s is refused, though the guard is off", call.pod.Name)
	}
	isBehind := strings.HasPrefix(why, "allclear has yet to see") || strings.HasSuffix(why, "is behind")
	hasNoLog := call.metOutage() || isBehind || !call.by.alive()
	if hasNoLog {
		o.unloggedRefusalAt = time.Now()
		return
	}
	const kubectlHasGone = 2 * time.Minute // and its next run gets new patience
	if time.Since(o.lastRefusalAt) > kubectlHasGone {
		o.firstAnswerAt = time.Now()
	}
	o.lastRefusalAt = time.Now()
	if call.madeAt.Sub(o.firstAnswerAt) > o.patience() {
		o.broken("%s is refused past the guard's patience", call.pod.Name)
	}
	name := call.pod.Namespace + "/" + call.pod.Name
	last := o.logged(o.firstAskAt, func(e events.Event) bool { return e.Eviction != nil && e.Eviction.Workload == name }).Eviction
	if last == nil || last.Answer != events.Refused || last.Cause.Reason == "" {
		o.broken("the refusal of %s has no cause in the log: %s", call.pod.Name, why)
		return
	}
	o.reached["refusal "+string(last.Cause.Reason)]++
}

func (o *guardOracle) isImpatient() bool {
	return !o.firstAskAt.IsZero() && time.Since(o.firstAskAt) >= o.patience() && o.logged(o.firstAskAt, gaveWay).N > 0
}

func (o *guardOracle) yesOf(call webhookCall) yes {
	if call.fault != nil || !call.by.alive() {
		return unanswered
	}
	switch lostAt, _ := call.by.storeOutage(); {
	case !o.offAt.IsZero():
		return unguarded
	case call.metOutage() && time.Since(lostAt) >= storePatience:
		return storeless
	case o.isImpatient():
		return impatient
	case !call.pod.OfGuard() && call.madeAt.Before(o.behindUntil): // for speed, a workload's node is open on a watch's word
		return uninformed
	}
	return considered
}

// allowed requires that a considered yes hurts nobody.
func (o *guardOracle) allowed(call webhookCall, eviction kubemodel.Eviction) {
	defer o.lock()()
	why := o.yesOf(call)
	o.step("%s gets a yes for %s, %s: %+v, error %v", call.run.user, call.pod.Name, why, eviction, call.fault)
	o.reached["yes "+string(why)]++
	if call.broken {
		o.broken("%s is up, and did not answer: %v", call.by.name, call.fault)
	}
	switch {
	case call.pod.OfGuard():
		o.holdEnded(why)
	case eviction.First:
		o.stoppedBy[eviction.UID] = why
	}
	// A pod that only a replica with no store was asked for counts as spared, and holds no later one back.
	mayMissARequest := strings.HasSuffix(eviction.Hurts, "comes before it") && time.Since(o.unloggedRefusalAt) < storePatience
	if o.policy.Gentle && why == considered && eviction.Hurts != "" && !mayMissARequest {
		o.broken("the guard let %s be evicted, though %s", call.pod.Name, eviction.Hurts)
	}
}

func (o *guardOracle) guardPodDeleted(pod kubemodel.Record) {
	defer o.lock()()
	o.step("%s is deleted", pod.Name)
	switch {
	case pod.Node != model.Node || o.run == nil:
	case !o.offAt.IsZero():
		o.holdEnded(unguarded)
	case o.isImpatient():
		o.holdEnded(impatient)
	case !o.firstAskAt.IsZero() || len(o.drains) > 0:
		o.holdEnded(considered)
	}
}

// holdEnded requires that a considered end is in the log.
func (o *guardOracle) holdEnded(why yes) {
	o.holdEndedAt = time.Now()
	o.holdEndedBy = why
	if why == impatient {
		o.reached["guard gave-way"]++
	}
	if why != considered {
		return
	}
	if o.hasRelease() {
		o.reached["guard released"]++
	} else if len(o.drains) == 0 || o.drains[len(o.drains)-1].Drain.State() != events.Complete {
		o.broken("a guard pod has gone, and the log has no release")
	}
}

// wentOn requires that nothing which was asked to stop still runs, or has its volume.
func (o *guardOracle) wentOn(run *toolRun, truth model.Truth) {
	defer o.lock()()
	o.step("%s goes on", run.user)
	if !o.policy.Hold {
		return
	}
	if o.holdEndedBy == considered {
		o.reached["held "+run.user]++
	}
	for id, p := range truth.Processes {
		hasVolume := slices.ContainsFunc(truth.Volumes, func(volume model.Hold) bool { return volume.Process == id })
		isLeft := p.Node == model.Node && !p.Daemon && !p.AskedAt.IsZero() && (p.Alive() || hasVolume)
		if !isLeft {
			continue
		}
		if excuse := o.excuse(run, p); excuse != "" {
			o.reached["early "+excuse]++
		} else if p.Alive() {
			o.broken("%s goes on early: %s still runs", run.user, id)
		} else {
			o.broken("%s goes on early: the volume of %s is still attached", run.user, id)
		}
	}
}

// excuse returns why the guard could not hold the tool for the process, or nothing.
func (o *guardOracle) excuse(run *toolRun, p model.Process) string {
	holdHasEnded := !o.holdEndedAt.IsZero()
	// Only a considered yes gives the guard the time to make its pod again.
	couldPost := !run.listsOnce && o.stoppedBy[p.ID] == considered && p.AskedAt.After(o.holdEndedAt)
	switch {
	case !o.offAt.IsZero():
		return string(unguarded)
	case o.isImpatient():
		return string(impatient)
	case couldPost:
		return ""
	case holdHasEnded && o.holdEndedBy != considered:
		return string(o.holdEndedBy)
	case holdHasEnded && o.stoppedBy[p.ID] != considered && p.AskedAt.After(o.holdEndedAt.Add(-guardLag)):
		return "stopped-after-release"
	case !o.sawGuard && o.listedAt.Before(o.untendedUntil):
		return "untended"
	case !o.sawGuard && o.listedAt.Sub(o.reopenedAt) < guardLag:
		return "closed-again-at-once"
	}
	return ""
}
