package fsm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

func TestAnEndedDrainAdvisesNoAttestation(t *testing.T) {
	down := port.Host(events.Host{Name: "n", Unreachable: true})
	mounted := events.Check{Gates: &events.Gates{Volumes: []events.Volume{{Name: "v", State: events.VolumeMounted}}}}
	plain := func() *driver { return open(t, fsm.Rules, events.Policy{}) }
	for name, d := range map[string]*driver{
		"silent":         plain().silent(),
		"unreachable":    plain().see(down, pod(1, events.PhaseStopping, "")),
		"unverified":     plain().see(pod(1, events.PhaseVanished, "")),
		"a hung runtime": plain().read(events.SignLease, events.Check{RuntimeDown: true}),
		"a mount":        plain().see(down).read(events.SignLease, mounted),
		"lost records":   plain().see(events.Event{Type: events.TypeTick, Doubt: "earlier"}).hears(events.SignLease),
	} {
		advises := func() bool { return strings.Contains(fmt.Sprint(d.drain.Blockers()), "allclear attest") }
		if !advises() {
			t.Errorf("%s: an open drain gives no way out: %v", name, d.drain.Blockers())
		}
		d.see(events.Event{Type: events.TypeCancel, Cancel: &events.Statement{By: "me"}})
		if advises() || len(d.drain.Blockers()) == 0 {
			t.Errorf("%s: the ended drain says %v", name, d.drain.Blockers())
		}
	}
}

// A cluster's text may look like the rules' own advice.
func TestAReportedCauseIsKeptWhole(t *testing.T) {
	const message = "denied; ask before you run allclear attest; see the wiki"
	d := open(t, fsm.Rules, events.Policy{}).see(pod(1, events.PhaseRunning, ""),
		port.Stall("u", events.Blocker{Reason: events.ReasonEvictionRefused, Message: message}),
		events.Event{Type: events.TypeCancel, Cancel: &events.Statement{By: "me"}})
	if got := d.drain.Blockers()[0].Message; got != message {
		t.Fatalf("got %q", got)
	}
}
