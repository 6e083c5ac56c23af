package fsm_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

func TestWhatIsOwed(t *testing.T) {
	var (
		closing   = port.Intent(events.Action{Kind: events.ActionClose})
		detaching = port.Intent(events.Action{Kind: events.ActionDetach, UID: "u"})
		putBack   = events.Action{Kind: events.ActionHalt, Of: events.ActionDetach, UID: "u"}
		reopen    = events.Action{Kind: events.ActionRestore, Of: events.ActionClose}
		cancel    = events.Event{Type: events.TypeCancel, Cancel: &events.Statement{By: "me"}}
		outage    = errors.New("outage")
		stopped   = pod(2, events.PhaseStopped, "")
	)
	detached := func() *driver {
		return open(t, fsm.Rules, events.Policy{Act: true, Gentle: true}).see(pod(1, events.PhaseRunning, ""), closing, detaching)
	}
	nomad := func(rules int) *driver {
		opened := events.Opened{ID: "id", Target: events.Target{Kind: events.KindNomadNode, Name: "n"}}
		opened.Policy.Act = true
		return (&driver{t: t, now: time.Now()}).see(events.Event{Type: events.TypeOpened, Opened: &opened, Rules: rules})
	}
	for name, c := range map[string]struct {
		driver *driver
		want   string
	}{
		"an open drain":                    {detached(), "close, detach"},
		"a cancelled one":                  {detached().see(cancel), "close, detach due"},
		"an intent pays nothing":           {detached().see(cancel, port.Intent(putBack)), "close, detach due"},
		"nor does a failure":               {detached().see(cancel, port.Result(putBack, outage)), "close, detach due outage"},
		"paid":                             {detached().see(cancel, port.Result(putBack, nil)), "close"},
		"owed again after a late detach":   {detached().see(cancel, port.Result(putBack, nil), port.Intent(putBack)), "close, detach due"},
		"put back, and detached again":     {detached().see(port.Intent(putBack), detaching), "close, detach"},
		"a pod that has been evicted":      {detached().see(stopped, cancel), "close"},
		"a complete drain":                 {detached().see(stopped).after(time.Minute).hears(events.SignList), ""},
		"reopened by hand":                 {detached().see(port.Target(events.TargetState{})), "detach due"},
		"a failed restore is never due":    {detached().see(stopped, cancel, port.Intent(reopen), port.Result(reopen, outage)), "close outage"},
		"restored":                         {detached().see(stopped, cancel, port.Result(reopen, nil)), ""},
		"an earlier release's halt":        {detached().see(cancel, port.Result(events.Action{Kind: events.ActionHalt}, nil)), "close"},
		"an earlier release's restore":     {detached().see(cancel, port.Result(events.Action{Kind: events.ActionRestore}, nil)), ""},
		"Nomad's drain, while it is meant": {nomad(fsm.Rules), ""},
		"Nomad's drain, once it is not":    {nomad(fsm.Rules).see(cancel), "migrate due"},
		"which a reopening ends":           {nomad(fsm.Rules).see(cancel, port.Result(reopen, nil)), ""},
		"a Nomad node that was ineligible": {nomad(fsm.Rules).see(port.Target(events.TargetState{Closing: true}), closing, cancel), "migrate due"},
		"a release that logged no undo":    {nomad(0).see(cancel), ""},
	} {
		verdict, err := fsm.Replay(c.driver.log)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := debts(verdict); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func debts(verdict events.Verdict) string {
	var all []string
	for _, change := range verdict.Owed {
		text := string(change.Kind)
		if change.Due {
			text += " due"
		}
		all = append(all, strings.TrimSpace(text+" "+change.Fault))
	}
	return strings.Join(all, ", ")
}

func TestRetriesOfAnUndoAreLoggedOnce(t *testing.T) {
	putBack := events.Action{Kind: events.ActionHalt, Of: events.ActionDetach, UID: "u"}
	try := []events.Event{port.Intent(putBack), port.Result(putBack, errors.New("outage"))}
	d := open(t, fsm.Rules, events.Policy{}).see(try...)
	before := len(d.log)
	if d.see(try...); len(d.log) != before {
		t.Fatalf("the log grew by %+v", d.log[before:])
	}
}
