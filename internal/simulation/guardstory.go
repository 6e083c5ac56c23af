package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

const (
	// toolLimit is how long a tool gets to end once nothing is in its way. It is within usualPatience, and
	// past the five minutes for which a pod holds a drain if its record went before it had started.
	toolLimit = 8 * time.Minute
	// tidyLimit is how long the guard gets to put everything back on a node that has been reopened.
	tidyLimit = 45 * time.Second
	// abandonLimit is the same for a node that a tool has given up, and left closed.
	abandonLimit = 3 * time.Minute
)

// seededGuard plays other tools' drains of one node under the guard, as Seeded plays allclear's own.
func seededGuard(seed uint64) Result {
	s := guardStory{story: &story{World: NewWorld(events.Kubernetes), Rand: rand.New(rand.NewPCG(seed, 0))}}
	s.setUp(seed)
	for rounds := 1 + s.IntN(3); rounds > 0 && s.round(); rounds-- {
		s.reopen()
	}
	s.awaitTidiness()
	for _, p := range s.processes {
		p.crash()
	}
	s.audit()
	return s.Close()
}

type guardStory struct {
	*story
	guard *guardService
	// failing is the percentage of webhook calls that fail during a round.
	failing int
}

func (s *guardStory) setUp(seed uint64) {
	s.forceful = s.chance(30)
	s.sickNode = s.chance(25)
	s.sickProcesses = s.chance(40)
	s.sickAPI = s.chance(25)
	s.failing = pick(s.story, 0, 0, 5, 25)
	policy := events.Guard{Gentle: s.chance(75)}
	policy.Hold = !policy.Gentle || s.chance(90)
	if s.chance(20) {
		policy.Patience = events.Duration(2*time.Second + s.upTo(30*time.Second))
	}
	s.guard = s.installGuard(policy, seed)
	for range 1 + s.IntN(2) {
		s.addReplica()
	}
	time.Sleep(2 * time.Second)
}

func (s *guardStory) addReplica() {
	s.guard.addReplica(host{latency: pick(s.story, 0, time.Millisecond, 40*time.Millisecond)})
}

func (s *guardStory) addApp() {
	app := model.App{
		Name: fmt.Sprint("app", len(s.apps)), Kind: pick(s.story, model.Service, model.Service, model.Service, model.Single, model.Daemon),
		Replicas: pick(s.story, 1, 1, 2), Grace: pick[time.Duration](s.story, 2, 8, 12, 30) * time.Second, ReadyIn: s.upTo(4 * time.Second),
		Order: pick(s.story, 0, 0, 1), Protected: s.chance(10), Critical: s.chance(20), Crowded: s.chance(30), Recreate: s.chance(10),
	}
	app.StopsIn = s.upTo(app.Grace * 5 / 4)
	if s.chance(30) {
		app.DetachIn = s.upTo(25 * time.Second)
		app.ISCSI = s.chance(25)
	}
	if app.Kind == model.Service && s.chance(12) {
		app.MinAvailable = 1
	}
	if app.Kind == model.Single && s.chance(70) {
		app.RunsFor = s.upTo(40 * time.Second)
	}
	s.apps = append(s.apps, app.Name)
	s.deploy(app)
}

// round is one closing of the node. It reports whether its tool ended.
func (s *guardStory) round() bool {
	for range s.IntN(4) {
		s.addApp()
	}
	time.Sleep(s.upTo(pick(s.story, time.Second, 12*time.Second, 12*time.Second)))
	if s.chance(25) {
		s.dropRecords()
	}
	s.guard.setFailing(s.failing)
	if s.chance(30) {
		s.disturb()
		time.Sleep(s.upTo(3 * time.Second))
	}
	t := pick(s.story, kubectl, clusterAPI, karpenter)
	run := s.guard.startTool(t, s.spared(t))
	for range s.IntN(5) {
		if !run.endsWithin(s.upTo(pick(s.story, time.Second, 5*time.Second, 20*time.Second))) {
			s.disturb()
		}
	}
	if s.chance(20) {
		s.do(t.user+" gives up", run.giveUp)
		<-run.done
		if s.chance(15) {
			s.leaveClosed()
		}
		if s.chance(60) {
			return true
		}
		time.Sleep(s.upTo(10 * time.Second))
		run = s.guard.startTool(t, s.spared(t))
	}
	run.endsWithin(s.upTo(40 * time.Second))
	s.mend()
	if !run.endsWithin(toolLimit) {
		open := s.oracle.openDrains()
		defer s.oracle.lock()()
		s.oracle.broken("nothing is in its way, but %s has not ended: %+v", t.user, open)
		return false
	}
	time.Sleep(s.upTo(3 * time.Second))
	return true
}

// leaveClosed requires that no pod stays detached for a tool that has gone.
func (s *guardStory) leaveClosed() {
	time.Sleep(abandonLimit)
	if s.kube.Detached() > 0 {
		defer s.oracle.lock()()
		s.oracle.broken("the tool gave up long ago, but a pod is still detached")
	}
}

func (s *guardStory) spared(t tool) (app string) {
	if t.listsOnce && len(s.apps) > 0 && s.chance(50) {
		return pick(s.story, s.apps...)
	}
	return ""
}

func (s *guardStory) dropRecords() {
	if len(s.apps) > 0 {
		s.story.dropRecords()
	}
}

func (s *guardStory) disturb() {
	kinds := []func(){s.dropRecords, s.people}
	if s.forceful {
		kinds = append(kinds, s.dropRecords, s.dropRecords, s.dropRecords)
	}
	if s.sickNode {
		kinds = append(kinds, s.nodeFault, s.nodeFault)
	}
	if s.sickProcesses {
		kinds = append(kinds, s.replicaFault, s.replicaFault, s.replicaFault)
	}
	if s.sickAPI {
		kinds = append(kinds, s.watchFault, s.watchFault)
	}
	pick(s.story, kinds...)()
}

func (s *guardStory) people() {
	switch n := s.IntN(10); {
	case n < 2:
		s.guard.judge.setOff(true)
		s.do("the guard is switched off for the node", func() { s.kube.Annotate(events.MarkGuard, "off") })
	case n < 5:
		s.do("the spare node fills up", func() { s.cluster.SetFull(true) })
	case n < 7 && len(s.apps) > 0:
		app := pick(s.story, s.apps...)
		s.do(app+" is marked for eviction", func() { s.kube.MarkForEviction(app) })
	default:
		s.do("marks and budgets are removed", s.cluster.Unblock)
	}
}

func (s *guardStory) nodeFault() {
	if s.chance(70) {
		s.do("the node's agent freezes", s.cluster.Freeze)
	} else {
		s.do("the node comes back", s.cluster.Revive)
	}
}

func (s *guardStory) watchFault() {
	if s.chance(30) {
		s.guard.judge.lagged(time.Second)
		s.do("the watches expire", s.kube.ExpireWatches)
		return
	}
	resource := pick(s.story, kubemodel.Pods, kubemodel.Nodes, kubemodel.Attachments)
	pause := s.upTo(5 * time.Second)
	s.guard.judge.lagged(pause)
	s.do(fmt.Sprint("watches of ", resource, " lag for ", pause), func() { s.kube.LagWatches(resource, pause) })
}

func (s *guardStory) replicaFault() {
	living := s.guard.living()
	if s.chance(55) {
		victim := pick(s.story, living...)
		pause := s.upTo(8 * time.Second)
		s.guard.judge.disturbed(pause)
		s.do(victim.name+" crashes", victim.crash)
		time.Sleep(pause)
		s.addReplica()
		return
	}
	pause := s.upTo(pick(s.story, 5*time.Second, 30*time.Second))
	s.guard.judge.disturbed(pause)
	if s.chance(30) {
		living = living[:1]
	}
	for _, r := range living {
		s.do(fmt.Sprint(r.name, " loses its store for ", pause), func() { r.loseStore(pause) })
	}
}

// mend takes away all that a drain may rightly wait for without end.
func (s *guardStory) mend() {
	s.do("the faults stop", func() {
		s.guard.setFailing(0)
		for _, r := range s.guard.living() {
			r.loseStore(0)
		}
		s.cluster.Revive()
		s.cluster.SetFull(false)
		s.cluster.Unblock()
	})
}

func (s *guardStory) reopen() {
	if s.chance(30) {
		s.disturb()
	}
	s.guard.judge.reopened()
	s.do("the node is reopened", s.cluster.Reopen)
	s.kube.Annotate(events.MarkGuard, "on")
	s.guard.judge.setOff(false)
	if s.chance(50) {
		s.awaitTidiness()
	}
}

// awaitTidiness requires that nothing is stranded on a node that is open again.
func (s *guardStory) awaitTidiness() {
	if !s.kube.Truth().Machines[model.Node].ClosedAt.IsZero() {
		return // its tool is stuck, which has been reported
	}
	for _, r := range s.guard.living() {
		r.loseStore(0)
	}
	for began := time.Now(); s.stranded() != ""; time.Sleep(time.Second) {
		if time.Since(began) > tidyLimit {
			what := s.stranded()
			defer s.oracle.lock()()
			s.oracle.broken("the node is open, but %s", what)
			return
		}
	}
}

func (s *guardStory) stranded() string {
	pods := s.kube.GuardPods()
	isStray := func(pod kubemodel.Record) bool { return !pod.Finished || pod.Node == "" }
	isOnNode := func(pod kubemodel.Record) bool { return pod.Node == model.Node }
	switch {
	case s.kube.Detached() > 0:
		return "a pod is still detached"
	case len(s.oracle.openDrains()) > 0:
		return "its drain has not ended"
	case slices.ContainsFunc(pods, isStray):
		return fmt.Sprintf("a guard pod is left: %+v", pods)
	case slices.ContainsFunc(pods, isOnNode) != s.guard.policy.Hold:
		return fmt.Sprintf("it is not ready for the next drain: %+v", pods)
	}
	return ""
}
