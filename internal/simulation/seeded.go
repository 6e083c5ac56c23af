package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
	"github.com/allclear-io/allclear/internal/simulation/nomadmodel"
)

// Seeded plays the story that a seed gives, in the caller's synctest bubble. The seed fixes the steps and
// their times, but not the order of goroutines, or allclear's own jitter.
func Seeded(orchestrator events.Orchestrator, seed uint64) Result {
	s := story{World: NewWorld(orchestrator), Rand: rand.New(rand.NewPCG(seed, 0))}
	s.setUp()
	s.opening()
	for range 1 + s.IntN(4) {
		s.round()
	}
	s.Recover()
	return s.Close()
}

type story struct {
	*World
	*rand.Rand
	apps []string
	// killAfter is the same for all commands, so that they can join each other.
	killAfter time.Duration
	// Each story keeps to a few kinds of fault, so that those meet each other often.
	sickNode, sickProcesses, sickAPI, skewed bool
	// forceful operators accept presumed stops more often, and delete records that are slow to go.
	forceful bool
	gentle   bool
}

func (s *story) chance(percent int) bool { return s.IntN(100) < percent }

func (s *story) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.Int64N(limit.Milliseconds())+1) * time.Millisecond
}

func pick[T any](s *story, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *story) setUp() {
	s.sickNode, s.sickProcesses, s.sickAPI, s.skewed = s.chance(55), s.chance(35), s.chance(30), s.chance(15)
	s.killAfter, s.forceful = s.upTo(4*time.Second), s.chance(30)
	s.gentle = s.kube != nil && s.chance(25)
	s.addApp(model.Service)
	for range s.IntN(3) {
		s.addApp(pick(s, model.Service, model.Service, model.Daemon, model.Single))
	}
	if s.chance(15) {
		s.aimAt(s.apps[0])
	}
	rights := []string{nomadmodel.RightStats, nomadmodel.RightVolumes, nomadmodel.RightAgent}
	if s.kube != nil {
		rights = []string{"leases", kubemodel.Attachments, "poddisruptionbudgets", "namespaces", "services"}
	}
	rights = slices.DeleteFunc(rights, func(string) bool { return s.chance(88) })
	if s.kube != nil && (s.chance(45) || s.forceful && s.chance(80)) {
		rights = append(rights, "nodes/proxy")
	}
	s.deny(rights...)
	if s.kube != nil && s.sickProcesses && s.chance(30) { // so that a freeze finds evictions being tried again
		s.do("a webhook refuses evictions", s.kube.RefuseEvictions)
	}
	if s.chance(20) {
		for range 1 + s.IntN(2) {
			s.serve(s.host())
		}
	}
	time.Sleep(time.Second + s.upTo(time.Second))
}

func (s *story) addApp(kind model.Kind) {
	app := model.App{
		Name: fmt.Sprint("app", len(s.apps)), Kind: kind, Replicas: 1,
		Grace: pick[time.Duration](s, 1, 2, 3, 8, 12) * time.Second, ReadyIn: s.upTo(pick(s, time.Second, 4*time.Second)),
	}
	app.StopsIn = s.upTo(app.Grace * 5 / 4)
	if s.chance(25) {
		app.DetachIn = s.upTo(5 * time.Second)
		app.ISCSI = s.chance(25)
	}
	if kind == model.Service {
		app.Replicas += s.IntN(2)
		if s.chance(12) {
			app.MinAvailable = 1
		}
		app.Pinned = s.chance(4)
		app.Finalizer = s.chance(6)
		if s.chance(15) {
			app.CopyIn = s.upTo(3 * time.Second)
		}
	}
	if s.gentle {
		app.Order = s.IntN(2)
		app.Protected = s.chance(15)
		app.Recreate = s.chance(15)
		app.Crowded = s.chance(30)
		app.Exposed = s.chance(10)
	}
	if s.gentle && kind == model.Single && s.chance(50) {
		app.RunsFor = s.upTo(12 * time.Second)
	}
	s.apps = append(s.apps, app.Name)
	s.deploy(app)
}

func (s *story) host() host {
	on := host{latency: pick(s, 0, 0, time.Millisecond, 40*time.Millisecond), maxRequests: pick(s, 0, 0, 0, 0, 3, 20)}
	if s.skewed {
		on.skew = s.upTo(12*time.Second) - 6*time.Second
	}
	return on
}

// opening plays, in a few stories, a run of steps that chance alone would seldom give.
func (s *story) opening() {
	switch n := s.IntN(100); {
	case n < 8:
		s.giveUpOnAnotherTarget()
	case n < 11 && s.target.Kind == events.KindNode:
		s.vouchFalsely()
	}
}

// giveUpOnAnotherTarget drains the first app where the story is about its node, or the other way round.
func (s *story) giveUpOnAnotherTarget() {
	target := s.target
	if target.Kind.IsMachine() {
		s.aimAt(s.apps[0])
	} else {
		s.target = s.node
	}
	if s.kube != nil && s.chance(40) {
		s.do("the container runtime hangs", s.kube.HangRuntime)
	}
	<-s.start(command{Policy: events.Policy{Act: true, Force: true}, timeout: s.upTo(pick(s, time.Second, 10*time.Second))}).done
	s.target = target
	time.Sleep(s.upTo(time.Second))
	if s.chance(70) {
		s.do("the records of the first app are removed by force", func() { s.cluster.DropRecords(s.apps[0]) })
	}
}

// vouchFalsely has a drain end on the word that a machine is off, brings that back with its work, and drains it again.
func (s *story) vouchFalsely() {
	s.do("the node's agent freezes", s.cluster.Freeze)
	run := s.start(command{Policy: events.Policy{Act: true, Force: true}, timeout: 3 * model.HeartbeatGrace})
	time.Sleep(model.HeartbeatGrace + 2*time.Second)
	_ = s.attest()
	<-run.done
	s.do("the records of the first app are removed by force", func() { s.cluster.DropRecords(s.apps[0]) })
	s.do("the node comes back", s.cluster.Revive)
	s.start(s.command())
	time.Sleep(s.upTo(3 * time.Second))
}

// round is one attempt to drain the target, with what happens before and during it.
func (s *story) round() {
	if s.sickNode && s.chance(45) {
		s.nodeFault()
	}
	if s.chance(25) {
		s.otherTool()
		time.Sleep(s.upTo(3 * time.Second))
	}
	if len(s.living(true)) == 0 || s.chance(60) {
		s.start(s.command())
	}
	for range 1 + s.IntN(4) {
		time.Sleep(s.upTo(pick(s, 100*time.Millisecond, time.Second, 3*time.Second)))
		s.disturb()
	}
	time.Sleep(s.upTo(3 * time.Second))
	switch {
	case len(s.oracle.openDrains()) > 0 && s.chance(40):
		_ = s.cancel()
	case s.chance(30):
		_ = s.restore()
		time.Sleep(s.upTo(2 * time.Second))
	}
	if s.chance(6) {
		s.storeFault()
	}
	if s.forceful && s.chance(70) {
		s.do("all records are removed by force", func() {
			for _, app := range s.apps {
				s.cluster.DropRecords(app)
			}
		})
	}
}

func (s *story) command() command {
	c := command{on: s.host(), batch: s.chance(50), fromFile: s.chance(25), hookFails: s.chance(20), Policy: events.Policy{
		Act: s.chance(70), AcceptPresumed: s.chance(10) || s.forceful && s.chance(40), FailOnKilled: s.chance(8), SkipVolumes: s.chance(12),
		WaitReplacements: s.chance(25), RequireNodeCheck: s.target.Kind == events.KindNode && s.chance(10),
	}}
	if s.chance(20) {
		c.Settle = events.Duration(s.upTo(4 * time.Second))
	}
	if s.chance(30) {
		c.timeout = s.upTo(6 * time.Second)
	}
	c.PreDrain = c.Act && s.chance(10)
	if c.Act && s.kube != nil {
		c.Force = s.chance(85)
		c.DisableEviction = s.chance(8)
		c.EvictDaemons = s.target.Kind.IsMachine() && s.chance(8)
		c.Gentle = s.gentle && s.target.Kind.IsMachine() && !c.DisableEviction && s.chance(90)
	} else if c.Act {
		c.Force = s.chance(10)
		c.IgnoreSystem = s.chance(25)
		c.KillAfter = events.Duration(s.killAfter)
	}
	c.SkipData = s.nomad != nil && s.chance(15)
	if replicas := s.living(true); len(replicas) > 0 && s.chance(60) {
		c.server = pick(s, replicas...)
	}
	return c
}

// living returns the replicas, or all processes.
func (s *story) living(replicas bool) []*process {
	return slices.DeleteFunc(slices.Clone(s.processes), func(p *process) bool { return !p.alive() || replicas && !p.serves })
}

func (s *story) disturb() {
	kinds := []func(){s.people, s.people}
	if s.sickNode {
		kinds = append(kinds, s.nodeFault, s.nodeFault, s.vouch)
	}
	if s.sickProcesses {
		kinds = append(kinds, s.processFault, s.processFault)
	}
	if s.gentle && s.target.Kind.IsMachine() {
		kinds = append(kinds, s.owners, s.owners)
	}
	if s.sickAPI {
		kinds = append(kinds, s.apiFault, s.apiFault)
	}
	pick(s, kinds...)()
}

func (s *story) otherTool() {
	if s.target.Kind.IsMachine() {
		s.do("another tool drains the node", s.cluster.Drain)
	} else {
		s.do("another tool stops the app", func() { s.cluster.Stop(s.target.Name) })
	}
}

func (s *story) people() {
	switch n := s.IntN(20); {
	case n < 2: // a batch names no flag, so it can join any drain
		c := s.command()
		s.start(command{Policy: events.Policy{Act: true, WaitReplacements: true}, batch: true, on: c.on, server: c.server})
	case n < 9:
		s.start(s.command())
	case n < 13:
		s.otherTool()
	case n < 15:
		s.dropRecords()
	case n < 16:
		s.do("the node is reopened", s.cluster.Reopen)
	case n < 17:
		s.do("the spare node fills up", func() { s.cluster.SetFull(true) })
	case n < 18 && s.kube != nil:
		s.do("a webhook refuses evictions", s.kube.RefuseEvictions)
	case n < 19 && s.kube != nil:
		s.do("a pod with no controller lands on the node", func() {
			s.deploy(model.App{Name: fmt.Sprint("debug", s.Uint32()), Kind: model.Single, Pinned: true, Grace: time.Second})
		})
	default:
		s.addApp(model.Service)
	}
}

// owners is what an app's team does in the middle of a gentle drain.
func (s *story) owners() {
	switch app, n := pick(s, s.apps...), s.IntN(10); {
	case n < 4:
		replicas := s.IntN(3)
		s.do(fmt.Sprint(app, " is scaled to ", replicas), func() { s.kube.Scale(app, replicas) })
	case n < 6:
		s.do("the Deployment "+app+" is deleted", func() { s.kube.DeleteDeployment(app) })
	case n < 8:
		s.do(app+" is marked for eviction", func() { s.kube.MarkForEviction(app) })
	default:
		s.do("the quota fills up", func() { s.kube.SetQuota(0) })
	}
}

func (s *story) dropRecords() {
	app := pick(s, s.apps...)
	s.do("the records of "+app+" are removed by force", func() { s.cluster.DropRecords(app) })
}

func (s *story) nodeFault() {
	switch n := s.IntN(20); {
	case n < 9:
		if s.chance(70) {
			s.do("the node's agent freezes", s.cluster.Freeze)
		} else {
			s.do("the node loses power", s.cluster.PowerOff)
		}
		if s.chance(60) {
			time.Sleep(model.HeartbeatGrace + s.upTo(time.Second))
		}
		if s.chance(60) {
			s.dropRecords()
		}
		if s.nomad != nil && s.chance(30) { // so that a drain finds a client that is stopping collected work
			s.do("the node comes back", s.cluster.Revive)
		}
	case n < 15:
		s.do("the node comes back", s.cluster.Revive)
	case n < 17:
		s.dropRecords()
	case s.kube != nil:
		s.do("the container runtime hangs", s.kube.HangRuntime)
	default:
		app := pick(s, s.apps...)
		s.do("the driver loses the task of "+app, func() { s.nomad.LoseTask(app) })
	}
}

// vouch attests without looking, so the word may be false, and the machine may come back after it.
func (s *story) vouch() {
	if s.kube != nil && s.chance(20) {
		s.outOfService()
	} else if s.attest() != nil {
		return
	}
	if s.chance(50) {
		time.Sleep(s.upTo(3 * time.Second))
		s.do("the node comes back", s.cluster.Revive)
		if s.kube != nil {
			s.kube.SetOutOfService(false)
		}
	}
}

func (s *story) processFault() {
	living := s.living(false)
	if len(living) == 0 {
		s.start(s.command())
		living = s.living(false)
	}
	if len(living) == 0 {
		return
	}
	switch p, n := pick(s, living...), s.IntN(10); {
	case n < 2:
		s.do(p.name+" crashes", p.crash)
		if p.serves {
			s.serve(s.host())
		}
	case n < 6:
		pause := s.upTo(9 * time.Second)
		s.do(fmt.Sprint(p.name, " freezes for ", pause), func() { p.freeze(pause) })
		if s.chance(40) {
			_ = s.restore()
		}
	default:
		fault := pick(s, writeLost, answerLost, answerLost, crashBeforeWrite, crashAfterWrite)
		spared := s.IntN(8)
		s.do(fmt.Sprintf("after %d more, a write of %s %s", spared, p.name, fault), func() {
			p.strikeWrites(append(slices.Repeat([]writeFault{writeSucceeds}, spared), fault)...)
		})
	}
}

func (s *story) apiFault() {
	switch pause := s.upTo(5 * time.Second); {
	case s.kube == nil || s.chance(35):
		all := s.chance(50)
		for _, p := range s.living(false) {
			if all || s.chance(50) {
				s.do(fmt.Sprint(p.name, " cannot reach the API for ", pause), func() { p.cutOff(pause) })
			}
		}
	case s.chance(60):
		resource := pick(s, kubemodel.Pods, kubemodel.Pods, kubemodel.Nodes, kubemodel.Attachments)
		s.do(fmt.Sprint("watches of ", resource, " lag for ", pause), func() { s.kube.LagWatches(resource, pause) })
	}
	if s.kube != nil && s.chance(40) {
		time.Sleep(s.upTo(2 * time.Second))
		s.do("the watches expire", s.kube.ExpireWatches)
	}
}
