package fsm_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// driver records observations as given, where a Scenario would add the node's answer.
type driver struct {
	t     *testing.T
	drain fsm.Drain
	log   []events.Event
	now   time.Time
}

func open(t *testing.T, rules int, policy events.Policy) *driver {
	d := &driver{t: t, now: time.Now()}
	opened := events.Opened{ID: "id", Target: events.Target{Kind: events.KindNode, Name: "n"}, Terms: events.Terms{Policy: policy}}
	return d.see(events.Event{Type: events.TypeOpened, Opened: &opened, Rules: rules},
		port.Target(events.TargetState{Closed: true}), port.Host(events.Host{Name: "n", BootID: "first"}), view(""))
}

func (d *driver) see(observations ...events.Event) *driver {
	d.t.Helper()
	for _, observation := range observations {
		recorded, err := d.drain.Record(observation, d.now)
		if err != nil {
			d.t.Fatal(err)
		}
		d.log = append(d.log, recorded...)
	}
	return d
}

func (d *driver) after(pause time.Duration) *driver {
	d.now = d.now.Add(pause)
	return d.see(events.Event{Type: events.TypeTick})
}

func (d *driver) read(sign events.Sign, check events.Check) *driver {
	check.After, check.NodeChecked, check.Heard = len(d.log), sign == events.SignList, sign
	return d.see(events.Event{Type: events.TypeCheck, Check: &check})
}

func (d *driver) hears(sign events.Sign) *driver { return d.read(sign, events.Check{}) }

func (d *driver) silent() *driver { return d.hears("") }

func TestTheMachineMustBeHeard(t *testing.T) {
	var (
		down     = port.Host(events.Host{Name: "n", Unreachable: true})
		fenced   = port.Host(events.Host{Name: "n", Fenced: true})
		attest   = events.Event{Type: events.TypeAttest, Attest: &events.Statement{By: "me", Reason: "off"}}
		lease    = port.Heard(events.SignLease)
		deleted  = port.Target(events.TargetState{Closed: true, Gone: true})
		upgrade  = events.Event{Type: events.TypeTick, Rules: fsm.Rules}
		plain    = func() *driver { return open(t, fsm.Rules, events.Policy{}) }
		required = func() *driver { return open(t, fsm.Rules, events.Policy{RequireNodeCheck: true}) }
		seen     = func(w events.Workload) events.Event { w.UID, w.Name = "u", "p"; return port.Workload(w) }
		placed   = seen(events.Workload{Host: "n", Rev: 2, Phase: events.PhaseRunning})
		unplaced = seen(events.Workload{Rev: 9, Phase: events.PhaseStopped})
		stopped  = seen(events.Workload{Host: "n", Rev: 5, Phase: events.PhaseStopped})
		disputed = seen(events.Workload{Host: "n", Phase: events.PhaseStopping, Recordless: true, Disputed: true})
		lost     = seen(events.Workload{Host: "n", Rev: 1, Phase: events.PhaseRunning, Untracked: true})
		oldBoot  = seen(events.Workload{Host: "n", Rev: 1, Phase: events.PhaseVanished, LastBoot: "first"})
	)
	beganBeforeTheLease := plain()
	beganBeforeTheLease.see(lease, check(len(beganBeforeTheLease.log)))

	for name, c := range map[string]struct {
		driver *driver
		// want is the evidence, the outcome, or the one blocker.
		want string
	}{
		"silent":                          {plain().silent(), "NodeUnreachable"},
		"unreachable":                     {plain().see(down), "NodeUnreachable"},
		"its list":                        {plain().hears(events.SignList), "confirmed"},
		"its lease":                       {plain().silent().see(lease).silent(), "confirmed"},
		"a read from before the lease":    {beganBeforeTheLease, "FinalCheck"},
		"heard before a gap":              {plain().see(lease, port.Gap()).silent(), "NodeUnreachable"},
		"ready":                           {plain().hears(events.SignReadiness), "confirmed"},
		"readiness, but unreachable":      {plain().see(down).hears(events.SignReadiness), "NodeUnreachable"},
		"attested":                        {plain().see(down, attest).silent(), "attested"},
		"attested while silent":           {plain().silent().see(attest).silent(), "attested"},
		"attested, and then it answers":   {plain().silent().see(attest).hears(events.SignList), "FinalCheck"},
		"and is read once more":           {plain().silent().see(attest).hears(events.SignList).hears(events.SignList), "confirmed"},
		"attested before anyone listened": {plain().see(attest).silent(), "NodeUnreachable"},
		"fenced while ready":              {plain().see(fenced).silent(), "NodeUnreachable"},
		"deleted unheard":                 {plain().see(deleted, down).silent(), "failed"},
		"deleted once heard":              {plain().see(lease, deleted, down).silent(), "confirmed"},
		"a hung runtime":                  {plain().read(events.SignLease, events.Check{RuntimeDown: true}), "Unverified"},
		"the list is required":            {required().see(lease).silent(), "Unverified"},
		"and given":                       {required().hears(events.SignList), "confirmed"},
		"an older takeover cannot drop it": {required().see(lease, events.Event{Type: events.TypeTakeOver, TakeOver: &events.Terms{
			Policy: events.Policy{Act: true}}}).silent(), "Unverified"},

		"the first rules":         {open(t, 0, events.Policy{}).see(down).silent(), "confirmed"},
		"moved to the current":    {open(t, 0, events.Policy{}).see(down, upgrade).silent(), "NodeUnreachable"},
		"placed, then not seen":   {plain().see(lease, placed, unplaced).silent(), "Unverified"},
		"not seen, then placed":   {plain().see(lease, unplaced, placed).silent(), "Unverified"},
		"the list overrules":      {plain().see(lease, stopped, disputed, stopped).silent(), "Stopping"},
		"a lost task":             {plain().see(lease, lost, stopped).silent(), "Unverified"},
		"attested on a live node": {plain().see(lease, lost, stopped, attest).silent(), "attested"},
		"the same boot":           {plain().see(lease, oldBoot).silent(), "Unverified"},
		"a later boot":            {plain().see(lease, oldBoot, port.Host(events.Host{Name: "n", BootID: "second"})).after(time.Minute).silent(), "confirmed"},
	} {
		verdict, err := fsm.Replay(c.driver.log)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := gist(verdict); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func gist(verdict events.Verdict) string {
	if verdict.State.Ended() {
		return cmp.Or(string(verdict.Evidence), string(verdict.State))
	}
	var reasons []string
	for _, blocker := range verdict.Blockers {
		reasons = append(reasons, string(blocker.Reason))
	}
	return strings.Join(reasons, " ")
}

func TestAHeldReadIsLoggedOnce(t *testing.T) {
	d := open(t, fsm.Rules, events.Policy{}).silent()
	if before := len(d.log); len(d.silent().log) != before {
		t.Fatalf("the log grew to %+v", d.log[before:])
	}
}

func TestLaterRulesAreReadButNotApplied(t *testing.T) {
	log := open(t, fsm.Rules, events.Policy{}).log
	log[0].Rules = fsm.NewestRules + 1
	drain, err := fsm.Fold(log)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := drain.Record(check(len(log)), time.Now()); !errors.Is(err, events.ErrNewerFormat) {
		t.Fatalf("got %v", err)
	}
}

func TestAReceiptOutlastsAWatcherWithoutIt(t *testing.T) {
	d := open(t, fsm.Rules, events.Policy{}).see(port.Target(events.TargetState{Rev: 9, Closed: true, Tool: "t"}),
		port.Target(events.TargetState{Rev: 8, Closing: true, Receipt: "3"}))
	before := len(d.log)
	d.see(port.Target(events.TargetState{Rev: 9, Closed: true, Tool: "t"}))
	if target := d.drain.Memory().Target; target.Receipt != "3" || !target.Closed || len(d.log) != before {
		t.Fatalf("got %+v after %d more events", target, len(d.log)-before)
	}
}

func TestAHeartbeatEndsNoGracePeriodWhileTheMachineIsCalledUnreachable(t *testing.T) {
	purged := events.Workload{UID: "u", Name: "p", Host: "n", Rev: 1, Phase: events.PhaseVanished, Grace: events.Duration(time.Second)}
	d := open(t, fsm.Rules, events.Policy{AcceptPresumed: true})
	d.see(port.Workload(purged), port.Host(events.Host{Name: "n", Rev: 2, Unreachable: true})).after(time.Minute)
	d.see(port.Host(events.Host{Name: "n", AliveAfter: d.now}))
	if status := d.drain.Verdict().Workloads[0].Status; status != events.Unverified {
		t.Fatalf("it is %s", status)
	}
}
