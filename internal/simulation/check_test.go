package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// outcome has no harm if it is blocked, since such a drain has yet to do all of it.
type outcome struct {
	blocked bool
	harm    []string
}

func (o outcome) String() string {
	if o.blocked {
		return "blocked"
	}
	return fmt.Sprint("passes with the harm ", slices.Compact(slices.Sorted(slices.Values(o.harm))))
}

// add leaves kills out, which nothing can foresee.
func (o *outcome) add(harms []events.Harm) {
	for _, harm := range harms {
		if harm.Kind != events.HarmKilled {
			o.harm = append(o.harm, string(harm.Kind)+" of "+harm.Owner)
		}
	}
}

// forEver is longer than any drain of a calm cluster that ends.
const forEver = 50 * time.Second

// calmStory is a cluster in which nothing happens but one command.
type calmStory struct {
	story
	// isRoll is set if the command takes the whole pool.
	isRoll bool
}

func (s *calmStory) deployApps() {
	for i := range 1 + s.IntN(3) {
		app := model.App{Name: fmt.Sprint("app", i), Replicas: 1 + s.IntN(3), Grace: 2 * time.Second, StopsIn: s.upTo(time.Second), ReadyIn: 2 * time.Second}
		app.Crowded = s.chance(40)
		app.Recreate = s.chance(10)
		app.Exposed = s.chance(10)
		app.Protected = s.chance(5)
		app.Broken = s.chance(5)
		app.Pinned = s.chance(3) && !s.isRoll
		app.Order = s.IntN(4) / 3
		switch n := s.IntN(10); {
		case n < 3:
			app.MinAvailable = 1 + s.IntN(2)
		case n < 5:
			app.MaxUnavailable = new(min(s.IntN(4), 1))
		}
		s.deploy(app)
	}
	time.Sleep(4 * time.Second)
	if s.chance(30) && !s.isRoll { // in a roll, it is down to time whether a Job is still there
		job := model.App{Name: "job", Kind: model.Single, Grace: time.Second, RunsFor: 20 * time.Second, Broken: s.chance(25)}
		if s.chance(25) {
			job.MaxUnavailable = new(0)
		}
		s.deploy(job)
	}
	s.cluster.SetFull(s.chance(25))
	time.Sleep(2 * time.Second)
	if s.chance(15) {
		s.oracle.note("a quota")
		s.kube.SetQuota(pick(&s.story, 0, 0, 5))
	}
}

func (s *calmStory) compare(t *testing.T) (foreseen, real outcome) {
	flags := rollFlags{nodes: []string{model.Node}, gentle: s.chance(60), timeout: forEver}
	if s.isRoll {
		flags.nodes = nil
		flags.restore = s.chance(70)
		flags.maxDown = s.IntN(3)
	}
	checking := &rollRun{process: s.spawn("check", host{}, false), flags: flags}
	defer checking.crash()
	command, err := checking.command(s.ctx)
	scene{s.World, t}.must(err)
	for i := range command.Targets {
		forecast, err := command.Rehearse(s.ctx, i)
		scene{s.World, t}.must(err)
		foreseen.blocked = foreseen.blocked || forecast.WouldBlock()
		foreseen.add(forecast.Harm)
		s.oracle.note("check %s: %v", forecast.Target, forecast.With(wire.Blocks))
	}

	run := s.startRoll(flags)
	<-run.done
	real.blocked = run.err != nil
	defer s.oracle.lock()()
	for _, d := range s.oracle.drains {
		real.add(d.Drain.Verdict().Harm)
	}
	return foreseen, real
}

// ALLCLEAR_CLUSTERS sets the number of seeds.
func TestCheckAgreesWithTheDrain(t *testing.T) {
	count, _ := strconv.Atoi(os.Getenv("ALLCLEAR_CLUSTERS"))
	count = cmp.Or(count, 300)
	var agreed, blocked, harmful int
	for seed := range uint64(count) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 22))
			size := 1 + random.IntN(3)
			s := calmStory{story: story{World: newPoolWorld(size), Rand: random}, isRoll: size > 1 && random.IntN(2) == 0}
			s.deployApps()
			foreseen, real := s.compare(t)
			if result := s.Close(); len(result.Violations) > 0 {
				t.Errorf("seed %d: %q\n%s", seed, result.Violations, result.Transcript)
			}
			if foreseen.String() == real.String() {
				agreed++
			} else {
				t.Logf("seed %d: check says %s, and the drain %s\n%s", seed, foreseen, real, strings.Join(s.oracle.steps, "\n"))
			}
			if real.blocked {
				blocked++
			} else if len(real.harm) > 0 {
				harmful++
			}
		})
	}
	t.Logf("check agrees in %d of %d clusters, of which %d block and %d do harm", agreed, count, blocked, harmful)
	if agreed < count*97/100 || blocked == 0 || harmful == 0 {
		t.Error("they disagree too often, or the clusters are all alike")
	}
}
