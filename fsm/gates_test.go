package fsm_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

func TestGates(t *testing.T) {
	attached := events.Volume{Name: "pv", Host: "n", State: events.VolumeAttached}
	volumes := func(volumes ...events.Volume) events.Gates { return events.Gates{Volumes: volumes} }
	owner := func(o events.Owner) events.Gates { o.Lost = 1; return events.Gates{Owners: []events.Owner{o}} }
	for name, c := range map[string]struct {
		gates events.Gates
		want  string
	}{
		"attached":                  {volumes(attached), "VolumeAttached"},
		"mounted":                   {volumes(events.Volume{State: events.VolumeMounted}), "VolumeAttached"},
		"unknown":                   {volumes(events.Volume{State: events.VolumeUnknown}), "VolumeAttached"},
		"used by a pod that stays":  {volumes(events.Volume{State: events.VolumeAttached, Staying: true}), "confirmed"},
		"all that it wants":         {owner(events.Owner{Wanted: new(2), Placed: 2, Ready: 2}), "confirmed"},
		"short before, and made up": {owner(events.Owner{Wanted: new(5), Before: 2, Placed: 2, Ready: 1, Fresh: 1}), "confirmed"},
		"another is starting":       {owner(events.Owner{Wanted: new(2), Placed: 2, Ready: 1, Fresh: 1, Starting: 1}), "ReplacementNotReady"},
		"another is yet to be made": {owner(events.Owner{Before: 2, Placed: 1, Ready: 1, Fresh: 1}), "ReplacementNotReady"},
		"nothing is known":          {owner(events.Owner{}), "ReplacementNotReady"},
		"a group that is not whole": {owner(events.Owner{Wanted: new(2), Placed: 2, Ready: 1, Undated: true}), "ReplacementNotReady"},
		"a child job":               {events.Gates{Children: []string{"j/dispatch-1"}}, "TargetOpen"},
	} {
		d := open(t, fsm.Rules, events.Policy{WaitReplacements: true}).read(events.SignList, events.Check{Gates: &c.gates})
		if verdict, err := fsm.Replay(d.log); err != nil || gist(verdict) != c.want {
			t.Errorf("%s: got %s, %v; want %s", name, gist(verdict), err, c.want)
		}
	}

	d := open(t, fsm.Rules, events.Policy{}).read(events.SignList, events.Check{Gates: new(volumes(attached))})
	if work := d.drain.Work(); !work.Gated || work.CheckAfter != 0 {
		t.Errorf("a held drain asks for %+v", work)
	}
	forged := slices.Clone(d.log)
	last := &forged[len(forged)-1]
	last.Check = &events.Check{After: last.Check.After, NodeChecked: true, Gates: last.Check.Gates}
	forged = append(forged, events.Event{Format: 1, N: last.N + 1, At: last.At, Type: events.TypeDecision,
		Decision: &events.Decision{State: events.Complete, Evidence: events.Confirmed}})
	if _, err := fsm.Replay(forged); !errors.Is(err, fsm.ErrDisagrees) {
		t.Errorf("a log that passed over its own facts gave %v", err)
	}
	d.see(port.Gates(events.Gates{}))
	if work := d.drain.Work(); gist(d.drain.Verdict()) != "FinalCheck" || work.CheckAfter == 0 {
		t.Errorf("once a watch shows the gate open: %s, with %+v", gist(d.drain.Verdict()), work)
	}
}

func TestDiskCopies(t *testing.T) {
	started := time.Now()
	for name, c := range map[string]struct {
		copies []events.Copy
		want   string
	}{
		"under way":           {[]events.Copy{{Stage: events.CopyPending}}, "DataMigrating"},
		"over":                {[]events.Copy{{Stage: events.CopyStarted, Source: events.ReachAnswers}}, "confirmed"},
		"over, and then off":  {[]events.Copy{{Stage: events.CopyStarted, Source: events.ReachAnswers}, {Stage: events.CopyStarted, Source: events.ReachGone}}, "confirmed"},
		"the source is quiet": {[]events.Copy{{Stage: events.CopyStarted, Source: events.ReachSilent}}, "DataMigrating"},
		"the source is gone":  {[]events.Copy{{Stage: events.CopyStarted, Source: events.ReachGone}}, "failed"},
		"down soon after":     {[]events.Copy{{Stage: events.CopyStarted, Source: events.ReachDown, StartedAt: started, DownAt: started.Add(time.Second)}}, "failed"},
		"down long after":     {[]events.Copy{{Stage: events.CopyStarted, Source: events.ReachDown, StartedAt: started, DownAt: started.Add(time.Hour)}}, "confirmed"},
		"unlinked":            {[]events.Copy{{Stage: events.CopyUnlinked}}, "failed"},
		"lost earlier":        {[]events.Copy{{Stage: events.CopyUnlinked, Earlier: true}}, "confirmed"},
	} {
		d := open(t, fsm.Rules, events.Policy{})
		for _, fact := range c.copies {
			d.see(port.Workload(events.Workload{UID: "u", Host: "n", Phase: events.PhaseStopped, Copy: &fact}))
		}
		d.read(events.SignClient, events.Check{Gates: &events.Gates{}})
		if got := gist(d.drain.Verdict()); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestThousandsOfHoldsFitOneMessage(t *testing.T) {
	var gates events.Gates
	for i := range 5000 {
		gates.Volumes = append(gates.Volumes, events.Volume{Name: fmt.Sprint("pv-", i), State: events.VolumeAttached, Staying: i < 1000, Fault: strings.Repeat("<", 2000)})
	}
	d := open(t, fsm.Rules, events.Policy{}).read(events.SignList, events.Check{Gates: &gates})
	line, err := json.Marshal(d.log[len(d.log)-1])
	blockers := d.drain.Blockers()
	if err != nil || len(line) > 700<<10 || !slices.ContainsFunc(blockers, func(b events.Blocker) bool { return strings.HasPrefix(b.Message, "3900 more") }) {
		t.Fatalf("%d bytes with %d blockers: %v", len(line), len(blockers), err)
	}
	d.see(port.Gates(events.Gates{Volumes: gates.Volumes[:1000]}))
	if got := gist(d.read(events.SignList, events.Check{Gates: &events.Gates{Volumes: gates.Volumes[:1000]}}).drain.Verdict()); got != "confirmed" {
		t.Fatalf("with only volumes that stay: %s", got)
	}
}

func TestAContainerThatItsRuntimeLost(t *testing.T) {
	started := time.Unix(1000, 0).UTC()
	running := events.Workload{UID: "u", Name: "u", Host: "n", Rev: 1, Phase: events.PhaseRunning}
	lost := events.Workload{UID: "u", Name: "u", Host: "n", Rev: 2, Phase: events.PhaseStopped, LostStart: started}
	host := func(boot string, readyAfter time.Duration) events.Event {
		return port.Host(events.Host{Name: "n", BootID: boot, ReadySince: started.Add(readyAfter)})
	}
	for name, c := range map[string]struct {
		seen []events.Event
		want string
	}{
		"lost during the drain":  {[]events.Event{host("a", time.Hour), port.Workload(running), port.Workload(lost)}, "Unverified"},
		"and the node rebooted":  {[]events.Event{host("a", time.Hour), port.Workload(running), port.Workload(lost), host("b", 2*time.Hour)}, "confirmed"},
		"earlier, with no break": {[]events.Event{host("a", -time.Hour), port.Workload(lost)}, "Unverified"},
		"earlier, in a reboot":   {[]events.Event{host("a", time.Hour), port.Workload(lost)}, "confirmed"},
	} {
		d := &driver{t: t, now: time.Now()}
		opened := events.Opened{ID: "id", Target: events.Target{Kind: events.KindNode, Name: "n"}}
		d.see(events.Event{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules}).see(c.seen...).see(port.Target(events.TargetState{Closed: true}), view(""))
		verdict := d.read(events.SignList, events.Check{}).drain.Verdict()
		if gist(verdict) != c.want || verdict.Workloads[0].HistoryCut != (name == "earlier, in a reboot") {
			t.Errorf("%s: got %s, with %+v", name, gist(verdict), verdict.Workloads)
		}
	}
}

func TestAnAttestationOfASharedNameCountsForNeither(t *testing.T) {
	d := open(t, fsm.Rules, events.Policy{})
	for _, uid := range []string{"one", "two"} {
		d.see(port.Workload(events.Workload{UID: uid, Name: "sy.g[0]", Host: uid, Phase: events.PhaseLost, Untracked: true}))
	}
	if d.see(events.Event{Type: events.TypeAttest, Attest: &events.Statement{Workload: "sy.g[0]"}}); !slices.Equal(d.drain.AttestableWorkloads(), []string{"one", "two"}) {
		t.Fatalf("got %v", d.drain.AttestableWorkloads())
	}
	if d.see(events.Event{Type: events.TypeAttest, Attest: &events.Statement{Workload: "one"}}); d.drain.Verdict().Counts.Unverified != 1 {
		t.Fatalf("got %+v", d.drain.Verdict().Counts)
	}
}
