package simulator

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

const (
	faultySteps = 400
	// calmRounds is how long a drain gets once the faults stop. It allows for the longest back-off.
	calmRounds = 400
)

// ErrEarly marks a drain that completed while a workload ran.
var ErrEarly = errors.New("complete while a workload still ran")

// Config is the adapter under test.
type Config struct {
	Watcher func(memory fsm.Memory, sink port.Sink) Logic
	// Polls is set for a watcher that reads afresh in place of following a watch.
	Polls bool
}

// run is one drain.
type run struct {
	Config
	random  *rand.Rand
	cluster cluster
	engines []*engine
	log     []events.Event
	// ranAtCheck is the truth at each final read, by its observation: the log has only a copy.
	// A verdict speaks for that moment.
	ranAtCheck map[*events.Check]bool
	outcomes   int
	fault      error
}

// Run plays one seed, and returns the verdict. If a promise is broken, the error holds the log, which replays.
func (c Config) Run(seed uint64) (events.Verdict, error) {
	r := &run{Config: c, random: rand.New(rand.NewPCG(seed, 0)), ranAtCheck: map[*events.Check]bool{}}
	r.populate()
	r.open(fmt.Sprint("seed-", seed))
	for step := 0; step < faultySteps && r.goesOn(); step++ {
		r.step()
	}
	r.calm()
	for _, e := range r.engines { // a rival still holds observations, and perhaps a check, from before the outcome
		e.sync()
		e.commit(false)
	}
	verdict := r.conclude()
	if r.fault != nil {
		var log bytes.Buffer
		r.must(events.WriteLog(&log, r.log))
		return verdict, fmt.Errorf("seed %d: %w; its log:\n%s", seed, r.fault, &log)
	}
	return verdict, nil
}

func (r *run) populate() {
	c := &r.cluster
	c.now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	c.touchNode()
	c.private = r.random.IntN(3) == 0
	for i := range r.random.IntN(5) {
		c.start(fmt.Sprint("app-", i))
	}
	if r.random.IntN(8) == 0 { // a sick node, on which something runs that has no record
		c.cutOff = true
		c.unrecorded = true
	}
}

// open begins the log, and starts one or two engines on it.
func (r *run) open(id string) {
	opened := events.Opened{
		ID: id, Cluster: "simulated", UID: Node, Target: events.Target{Kind: events.KindNode, Name: Node},
		Terms: events.Terms{Policy: events.Policy{Act: true, Force: true, SkipData: true, SkipVolumes: true}},
	}
	log, err := new(fsm.Drain).Record(events.Event{Type: events.TypeOpened, Rules: fsm.Rules, Opened: &opened}, r.cluster.now)
	r.must(err)
	r.log = log
	for range 1 + r.random.IntN(2) {
		e := &engine{run: r, skew: time.Duration(r.random.IntN(61)-30) * time.Second}
		e.restart()
		r.engines = append(r.engines, e)
	}
}

func (r *run) goesOn() bool { return r.outcomes == 0 && r.fault == nil }

func (r *run) must(err error) {
	if r.fault == nil {
		r.fault = err
	}
}

func (r *run) step() {
	c := &r.cluster
	e := r.engines[r.random.IntN(len(r.engines))]
	c.now = c.now.Add(100 * time.Millisecond)
	var w *workload
	if len(c.workloads) > 0 {
		w = c.workloads[r.random.IntN(len(c.workloads))]
	}
	recorded := w != nil && !w.deleted
	deleted := w != nil && w.deleted
	unreported := recorded && !w.Reported
	switch n := r.random.IntN(200); {
	case n < 60:
		e.watch()
	case n < 105:
		e.commit(false)
	case n < 135:
		e.act()
	case n < 175 && w != nil:
		c.advance(w)
	case n < 179: // a write whose answer is lost, and is made again
		e.commit(true)
	case n < 182: // a crash, before or after a write
		if n == 181 {
			e.commit(false)
		}
		e.restart()
	case n < 185: // events that come again, and late
		if e.listed && e.position > 3 {
			e.position -= uint64(r.random.IntN(3))
		}
	case n < 187: // events that are dropped: the watch expires
		c.compacted = c.rev
	case n < 191 && recorded && r.logged(w.UID): // a force delete of a workload that allclear could know of
		w.deleted = true
		c.update(w)
	case n < 194 && deleted && len(c.workloads) < 8: // a namesake that tolerates the cordon
		c.start(w.Name)
	case n == 194 && c.cutOff && unreported:
		w.WrittenOff = true
		c.update(w)
	case n == 195 && !c.cutOff:
		c.setCutOff(true)
	case n >= 195 && n < 199 && c.cutOff:
		c.setCutOff(false)
	}
}

func (r *run) logged(uid string) bool {
	return slices.ContainsFunc(r.log, func(e events.Event) bool { return e.Workload != nil && e.Workload.UID == uid })
}

// calm stops the faults and leaves one engine.
func (r *run) calm() {
	const operatorWaits = 20 // rounds
	e := r.engines[0]
	if r.cluster.cutOff {
		r.cluster.setCutOff(false)
	}
	for round := 0; round < calmRounds && r.goesOn(); round++ {
		work := r.calmRound(e)
		if round > operatorWaits {
			r.operate(e, work)
		}
	}
	if r.outcomes == 0 {
		r.must(errors.New("it did not end once the faults had stopped"))
	}
}

// calmRound lets a second pass, and returns the work that the engine did in it.
func (r *run) calmRound(e *engine) fsm.Work {
	c := &r.cluster
	c.now = c.now.Add(time.Second)
	for _, w := range c.workloads {
		c.advance(w)
	}
	e.catchUp()
	e.sync()
	e.commit(false)
	work := e.drain.Work()
	e.act()
	e.commit(false)
	readInVain := work.CheckAfter > 0 && e.drain.Work().CheckAfter == work.CheckAfter
	if readInVain && !c.anyRunning() && r.outcomes == 0 {
		r.must(errors.New("everything had stopped, and one read did not complete it"))
	}
	return work
}

// operate does what the blocker says, if the drain waits on proof that cannot come: it switches the machine off, and attests.
func (r *run) operate(e *engine, work fsm.Work) {
	c := &r.cluster
	accounted := func(w events.Workload) bool { return !fsm.Unaccounted(w) }
	unproven := len(work.Open) > 0 && !slices.ContainsFunc(work.Open, accounted)
	cannotAsk := c.private || r.Polls
	if unproven && cannotAsk && !c.off {
		c.switchOff()
	}
	if c.off && len(e.drain.Attestable()) > 0 {
		e.observe(events.Event{Type: events.TypeAttest, Attest: &events.Statement{By: "simulator", Reason: "switched off"}})
	}
}

// inspect checks the promises that hold at every write.
func (r *run) inspect(drain *fsm.Drain, observation events.Event, recorded []events.Event) {
	if len(recorded) == 0 {
		return
	}
	if !drain.State().Ended() && len(drain.Causes()) == 0 {
		r.must(errors.New("it is open, and nothing says why"))
	}
	for _, event := range recorded {
		if event.Decision == nil || !event.Decision.State.Ended() {
			continue
		}
		r.outcomes++
		if r.outcomes > 1 {
			r.must(errors.New("it ended twice"))
		}
		ran, checked := r.ranAtCheck[observation.Check]
		wasClear := checked && !ran
		if event.Decision.State == events.Complete && !wasClear {
			r.must(ErrEarly)
		}
	}
}

// conclude checks that the log alone gives the verdict, and that every engine would announce the same.
func (r *run) conclude() events.Verdict {
	verdict, err := fsm.Replay(r.log)
	r.must(err)
	if verdict.State != events.Complete {
		r.must(fmt.Errorf("it ended as %s, though nothing called it off", verdict.State))
	}
	announcement, err := projectors.Announce(verdict, len(r.log))
	r.must(err)
	for _, e := range r.engines {
		e.sync()
		own, err := projectors.Announce(e.drain.Verdict(), e.known)
		r.must(err)
		if !reflect.DeepEqual(own, announcement) {
			r.must(errors.New("an engine's verdict is not the one that the log replays to"))
		}
	}
	timeline, err := projectors.NewTimeline(r.log, verdict.EndedAt)
	r.must(err)
	if timeline.Spent(events.Draining)+timeline.Spent(events.Waiting) != verdict.EndedAt.Sub(verdict.StartedAt) {
		r.must(errors.New("the timeline leaves time unexplained"))
	}
	return verdict
}
