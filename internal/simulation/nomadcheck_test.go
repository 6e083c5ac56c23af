package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/simulation/model"
	"github.com/allclear-io/allclear/internal/simulation/nomadmodel"
)

const (
	// A calm cluster's work is over before nomadDeadline, and a drain that outlasts nomadForEver never ends.
	nomadDeadline = 12 * time.Second
	nomadForEver  = 20 * time.Second
)

// nomadCommand is the targets and flags that check and drain are both given.
type nomadCommand struct {
	policy  events.Policy
	nodes   []string
	restore bool
}

// requestAt follows roll.Roll.RequestFor.
func (c nomadCommand) requestAt(i int) wire.Request {
	request := wire.Request{Target: events.Target{Kind: events.KindNomadNode, Name: c.nodes[i]}, Policy: c.policy}
	if i < len(c.nodes)-1 && !c.policy.WaitReplacements {
		request.Policy.WaitReplacements = true
		request.Policy.Reopens = c.restore
	}
	return request
}

func (c nomadCommand) check(t *testing.T, w *World) (found outcome, findings []wire.Finding) {
	p := w.spawn("check", host{}, true)
	for i := range c.nodes {
		request := c.requestAt(i)
		request.Rehearsal = &wire.Rehearsal{ID: "check"}
		if !c.restore {
			request.Rehearsal.After = c.nodes[:i]
		}
		forecast, err := p.engine.Predict(p.ctx, request)
		scene{w, t}.must(err)
		found.blocked = found.blocked || forecast.WouldBlock()
		found.add(forecast.Harm)
		findings = append(findings, forecast.Findings...)
	}
	return found, findings
}

func (c nomadCommand) drain(t *testing.T, w *World) (found outcome) {
	for i, node := range c.nodes {
		request := c.requestAt(i)
		run := w.start(command{Policy: request.Policy, node: node, timeout: nomadForEver})
		<-run.done
		if run.err != nil || run.verdict.State != events.Complete {
			return outcome{blocked: true}
		}
		found.add(run.verdict.Harm)
		if c.restore {
			scene{w, t}.must(w.restoreTarget(request.Target))
			time.Sleep(3 * time.Second) // for what had no place while the node was closed
		}
	}
	return found
}

func drawNomadCommand(random *rand.Rand) nomadCommand {
	c := nomadCommand{policy: events.Policy{Act: true, WaitReplacements: random.IntN(3) == 0}, nodes: []string{model.Node}}
	switch random.IntN(4) {
	case 0:
		c.policy.Force = true
	case 1:
		c.policy.KillAfter = events.Duration(nomadDeadline)
	default:
		c.policy.KillAfter = -1
		c.policy.Gentle = random.IntN(2) == 0
	}
	if random.IntN(4) == 0 {
		c.nodes = append(c.nodes, model.Spare)
		c.restore = random.IntN(2) == 0
	}
	return c
}

// deployCalmJobs returns once the jobs have settled, and says what they are.
func deployCalmJobs(w *World, random *rand.Rand) (story []string) {
	deploy := func(app model.App, traits nomadmodel.Traits) {
		app.Grace = 2 * time.Second
		app.ReadyIn = 3 * model.Tick
		w.nomad.DeployWith(app, traits)
		story = append(story, fmt.Sprintf("%s of %d, copy in %s, %+v", app.Name, app.Replicas, app.CopyIn, traits))
	}
	for i := range 1 + random.IntN(2) {
		app := model.App{Name: fmt.Sprint("service-", i), Replicas: 1 + random.IntN(3)}
		if random.IntN(8) == 0 {
			app.CopyIn = model.Tick
		}
		deploy(app, nomadmodel.Traits{Stacked: random.IntN(2) == 0, Bound: random.IntN(6) == 0, MaxParallel: 1 + random.IntN(2)})
	}
	if random.IntN(3) == 0 {
		traits := nomadmodel.Traits{RunsFor: 5 * time.Second, Broken: random.IntN(2) == 0}
		if traits.Broken && random.IntN(3) > 0 {
			traits.RunsFor = 0
		}
		deploy(model.App{Name: "batch", Kind: model.Single, Replicas: 1}, traits)
	}
	time.Sleep(2 * time.Second)
	if random.IntN(2) == 0 {
		more := random.IntN(3)
		w.nomad.LimitSpare(more)
		story = append(story, fmt.Sprint("the spare has room for ", more))
	}
	return story
}

func TestCheckAgreesWithTheDrainOnNomad(t *testing.T) {
	first, _ := setting(t, "ALLCLEAR_SEED", 1)
	seeds, _ := setting(t, "ALLCLEAR_CHECKS", 600)
	var agreed, blocked, harmful int
	for seed := first; seed < first+seeds; seed++ {
		synctest.Test(t, func(t *testing.T) {
			w := NewWorld(events.Nomad)
			defer w.Close()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			story := deployCalmJobs(w, random)
			c := drawNomadCommand(random)
			foreseen, _ := c.check(t, w)
			actual := c.drain(t, w)
			if actual.blocked {
				blocked++
			} else if len(actual.harm) > 0 {
				harmful++
			}
			if foreseen.String() == actual.String() {
				agreed++
				return
			}
			t.Logf("seed %d: check %s, the drain %s\n%v %v, restore %t\n%s", seed, foreseen, actual,
				c.nodes, wire.Differences(c.policy, events.Policy{}), c.restore, strings.Join(story, "\n"))
		})
	}
	t.Logf("check agreed on %d of %d clusters, of which %d were blocked and %d harmed", agreed, seeds, blocked, harmful)
	if agreed*100 < seeds*99 {
		t.Error("that is below 99%")
	}
}

func TestCheckForeseesTheWaitAfterANomadClientReturns(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.freezeUntilUnreachable()
		s.cluster.Revive()
		time.Sleep(2 * time.Second)
		_, findings := nomadCommand{policy: drainCommand.Policy, nodes: []string{model.Node}}.check(s.t, s.World)
		i := slices.IndexFunc(findings, func(f wire.Finding) bool { return f.Reason == events.ReasonUnverified })
		if i < 0 || findings[i].Severity != wire.Warns {
			s.t.Fatalf("no warning in %v", findings)
		}
		run := s.start(drainCommand)
		s.heldAfter(20*time.Second, events.ReasonUnverified)
		s.ends(run, events.Complete, events.Confirmed)
		_, rest, _ := strings.Cut(findings[i].Message, "until ")
		until, err := time.Parse(time.RFC3339, strings.Fields(rest)[0])
		s.must(err)
		if late := run.verdict.EndedAt.Sub(until); late < 0 || late > 8*time.Second { // its reads back off
			s.t.Errorf("the drain ended %s after the time foreseen", late)
		}
	})
}
