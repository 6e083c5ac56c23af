package fsm_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/port"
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
