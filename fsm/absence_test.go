package fsm_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

const closedAtRev = 10

func openOnNomad(t *testing.T) *driver {
	d := &driver{t: t, now: time.Now()}
	opened := events.Opened{ID: "id", Target: events.Target{Kind: events.KindNomadNode, Name: "n"}}
	return d.see(events.Event{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules},
		port.Target(events.TargetState{Rev: closedAtRev, Closed: true}), port.Host(events.Host{Name: "n"}), view(""))
}

func cameBack(ago, killTimeout time.Duration, lostRev uint64) events.Check {
	return events.Check{Gates: &events.Gates{}, Return: &events.Return{
		At: time.Unix(1000, 0).UTC(), Ago: events.Duration(ago), KillTimeout: events.Duration(killTimeout), LostRev: lostRev,
	}}
}

func TestAMachineThatCameBackGetsTimeToStopItsWork(t *testing.T) {
	const limit = 30 * time.Second
	for name, c := range map[string]struct {
		sign events.Sign
		read events.Check
		// held is part of the blocker's message, and empty for a drain that completes.
		held string
	}{
		"within the wait":             {events.SignClient, cameBack(69*time.Second, limit, 5), "max_kill_timeout of 30s"},
		"after the wait":              {events.SignClient, cameBack(70*time.Second, limit, 5), ""},
		"with no limit told":          {events.SignClient, cameBack(299*time.Second, 0, 5), "read agent"},
		"after the wait for no limit": {events.SignClient, cameBack(300*time.Second, 0, 5), ""},
		"with no right to ping":       {events.SignReadiness, cameBack(time.Hour, limit, 5), ""},
		"silent again":                {"", cameBack(time.Hour, limit, 5), "no longer answers"},
		"heard while called down":     {events.SignClient, events.Check{Return: &events.Return{LostRev: 5}}, "is unreachable"},
		"its own record collected":    {events.SignClient, cameBack(0, limit, 0), "max_kill_timeout"},
		"lost as it was closed":       {events.SignClient, cameBack(0, limit, closedAtRev), "max_kill_timeout"},
		"lost after it was closed":    {events.SignClient, cameBack(0, limit, closedAtRev+1), ""},
	} {
		t.Run(name, func(t *testing.T) {
			d := openOnNomad(t).see(events.Event{Type: events.TypeTick, Heard: events.SignStop}).read(c.sign, c.read)
			verdict, err := fsm.Replay(d.log)
			if err != nil {
				t.Fatal(err)
			}
			if (verdict.State == events.Complete) != (c.held == "") {
				t.Fatalf("it is %s, with %+v", verdict.State, verdict.Blockers)
			}
			if c.held != "" && (len(verdict.Blockers) != 1 || !strings.Contains(verdict.Blockers[0].Message, c.held)) {
				t.Errorf("its blockers are %+v", verdict.Blockers)
			}
		})
	}
}

func TestTheWaysOutOfAReturn(t *testing.T) {
	early := cameBack(0, time.Second, 5)
	attest := events.Event{Type: events.TypeAttest, Attest: &events.Statement{By: "me", Reason: "looked"}}
	requireEnd := func(t *testing.T, d *driver, want events.Evidence) {
		t.Helper()
		verdict, err := fsm.Replay(d.log)
		if err != nil || verdict.Evidence != want || len(verdict.Workloads) > 0 {
			t.Errorf("got %+v, %v", verdict, err)
		}
	}
	t.Run("waiting", func(t *testing.T) {
		late := cameBack(time.Minute, time.Second, 5)
		requireEnd(t, openOnNomad(t).read(events.SignClient, early).read(events.SignClient, late).read(events.SignClient, late), events.Confirmed)
	})
	t.Run("attesting", func(t *testing.T) {
		d := openOnNomad(t).read(events.SignClient, early)
		if names := d.drain.AttestableWorkloads(); !slices.Equal(names, []string{"unknown/unrecorded-work"}) {
			t.Errorf("%q can be attested", names)
		}
		requireEnd(t, d.see(attest).read(events.SignClient, early), events.Attested)
	})
	t.Run("not having said that it was off", func(t *testing.T) {
		d := openOnNomad(t).see(port.Host(events.Host{Name: "n", Unreachable: true}), attest, port.Host(events.Host{Name: "n"}))
		requireEnd(t, d.read(events.SignClient, early).read(events.SignClient, early), "")
	})
}
