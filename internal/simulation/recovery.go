package simulation

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

const (
	// recoveryLimit is how long drains get to end once the faults have stopped.
	recoveryLimit = 3 * time.Minute
	// patience is how long the operator looks at a blocker that waiting may mend, before more drastic steps.
	patience = 8 * time.Second
)

// Recover stops the faults, and does what the blockers say until every drain has ended. Then it audits the store.
// A machine that is off stays so, and one that is only sick comes back.
func (w *World) Recover() {
	w.do("the faults stop", func() {
		for _, p := range w.processes {
			p.freeze(0)
			p.strikeWrites()
		}
		if !w.cluster.Truth().Machines[model.Node].Off {
			w.cluster.Revive()
		}
	})
	var resumed *process
	w.faultsStoppedAt = time.Now()
	since := map[string]time.Time{}
	for began := time.Now(); ; time.Sleep(time.Second) {
		claimed, _ := w.store.Claimed(w.ctx, "default", w.orchestrator)
		open := w.oracle.openDrains()
		if len(open) == 0 && (len(claimed) == 0 || !w.store.HasLog(w.ctx, claimed[0])) {
			break
		}
		if time.Since(began) > recoveryLimit {
			defer w.oracle.lock()()
			w.oracle.broken("the faults have stopped and the blockers were followed, but %v has not ended: %+v", claimed, open)
			return
		}
		if len(claimed) > 0 && (resumed == nil || !resumed.alive()) && (!w.attended() || time.Since(began) > patience) {
			resumed = w.resume(claimed[0])
		}
		for _, verdict := range open {
			for _, blocker := range verdict.Blockers {
				key := verdict.ID + string(blocker.Reason)
				if since[key].IsZero() {
					since[key] = time.Now()
				}
				w.remedy(verdict, blocker, time.Since(since[key]) >= patience)
			}
		}
	}
	for _, p := range w.processes {
		p.crash()
	}
	w.settleDebts()
	w.audit()
}

// settleDebts requires that one command which may act leaves no undo due, and no pod stranded.
func (w *World) settleDebts() {
	w.cluster.Deny()
	err := w.briefly("pay", func(p *process) error {
		_, err := p.engine.PayOwed(p.ctx, w.orchestrator)
		return err
	})
	stranded := w.kube != nil && w.kube.Detached() > 0
	o := w.oracle
	defer o.lock()()
	for _, d := range o.drains {
		if d.damaged || d.endedAt.IsZero() {
			return // its log cannot say, or a replica opened it just now
		}
	}
	for _, d := range o.drains {
		if due := journal.Due(d.Drain); len(due) > 0 {
			o.broken("%s still owes %+v: error %v", d.ID(), due, err)
		}
	}
	if stranded {
		o.broken("every drain has ended and owes nothing, but a pod is still detached")
	}
}

func (w *World) attended() bool {
	for _, p := range w.processes {
		if p.alive() {
			return true
		}
	}
	return false
}

// resume stands for typing the drain's command again.
func (w *World) resume(id string) *process {
	p := w.spawn("resume", host{}, true)
	w.oracle.note("%s starts", p.name)
	w.running.Go(func() {
		defer p.crash()
		_, _ = p.engine.Run(p.ctx, id) // Recover starts another
	})
	return p
}

// remedy does what docs/concepts/evidence.md says helps.
func (w *World) remedy(verdict events.Verdict, blocker events.Blocker, lasting bool) {
	c := w.cluster
	off := w.cluster.Truth().Machines[model.Node].Off
	do := func(take func()) { w.do("the operator mends "+string(blocker.Reason), take) }
	stopByHand := c.Drain
	if !w.target.Kind.IsMachine() {
		stopByHand = func() { c.Stop(w.target.Name) }
	}
	switch blocker.Reason {
	case events.ReasonTargetOpen:
		if !verdict.Policy.Act {
			do(stopByHand)
		}
	case events.ReasonRunning: // on Nomad, batch work runs until a deadline
		if !verdict.Policy.Act || w.nomad != nil && lasting {
			do(func() { c.Unblock(); stopByHand() })
		}
	case events.ReasonDoNotDisrupt:
		do(c.Unblock)
	case events.ReasonProtected:
		do(func() { c.Unblock(); stopByHand() })
	case events.ReasonDisruptionBudget, events.ReasonEvictionRefused, events.ReasonReturning:
		do(c.Unblock)
		if !verdict.Policy.Act {
			do(stopByHand)
		}
	case events.ReasonDataMigrating:
		do(func() { c.Deny() })
	case events.ReasonReplacementNotReady:
		do(func() { c.SetFull(false); c.Unblock() })
		if strings.Contains(blocker.Message, "forbidden") {
			do(func() { c.Deny() })
		}
		if off && w.kube != nil && w.target.Kind.IsMachine() {
			do(c.Drain) // Kubernetes would evict the pods of a dead node after five minutes
		} else if lasting && off {
			do(c.Revive)
		}
	case events.ReasonVolumeAttached:
		do(func() { c.Deny() })
		if off {
			do(c.ForceDetach)
			w.attestOff(verdict.ID) // only its kubelet could say that a volume is unmounted
		}
	case events.ReasonPreDrainHook:
		_ = w.briefly("hook", func(p *process) error { p.endHook(verdict.ID, false); return nil })
	case events.ReasonNodeUnreachable:
		if off && verdict.StartedAt.After(w.faultsStoppedAt.Add(patience)) {
			do(c.Unblock) // pinned pods keep landing on it, and each opens a new drain
		}
		if off {
			w.attestOff(verdict.ID) // a refusal is noted, and it is tried again
		}
	case events.ReasonUnverified:
		if blocker.Workload == "unknown/unrecorded-work" {
			do(func() { c.Deny() }) // with the client's own limit, waiting helps
			return
		}
		if strings.Contains(blocker.Message, "lost-records") {
			w.oracle.vouched()
			statement := events.Statement{By: "operator", Reason: "nothing runs", Workload: "lost-records"}
			_ = w.tellDrain("attest", wire.Instruction{ID: verdict.ID, Attest: &statement})
		} else if strings.Contains(blocker.Message, "look on the node") {
			do(c.KillLost)
			w.attestOff(verdict.ID)
		} else if strings.HasSuffix(blocker.Message, "; drain again with --replace --accept presumed") && lasting {
			do(func() {
				w.start(command{replace: true, Policy: events.Policy{Act: true, Force: true, AcceptPresumed: true}})
			})
		} else if verdict.Policy.AcceptPresumed && !lasting {
			return
		} else if do(func() { c.Deny() }); lasting && !off {
			do(c.PowerOff)
		}
	default: // waiting helps
	}
}

// audit requires that each log replays to the one verdict that was announced, which its status shows too.
func (w *World) audit() {
	status := project.Status{Store: w.store}
	caughtUp := status.CatchUp(w.ctx)
	_, announced := w.store.Announced()
	o := w.oracle
	defer o.lock()()
	for _, d := range o.drains {
		id := d.Drain.Opened().ID
		if d.endedAt.IsZero() {
			continue // a replica opened it just now
		}
		var bodies [][]byte
		for _, announcement := range announced {
			if strings.HasPrefix(announcement.ID, id) {
				bodies = append(bodies, announcement.Body)
			}
		}
		if d.damaged {
			if len(bodies) > 1 {
				o.broken("%s was announced twice: %s", id, bodies)
			}
			continue
		}
		replayed, err := fsm.Replay(d.Log)
		if err != nil {
			o.broken("the log of %s does not replay: %v", id, err)
		}
		if len(bodies) != 1 || !announces(bodies[0], replayed) {
			o.broken("%s replays to %+v, and was announced as %s", id, replayed, bodies)
		}
		if shown, _, _ := w.store.Status(w.ctx, id); caughtUp != nil || shown.State != replayed.State || shown.Evidence != replayed.Evidence {
			o.broken("%s replays to %s, and its status is %s: error %v", id, replayed.State, shown.State, caughtUp)
		}
	}
}

// announces allows for the long lists that an announcement cuts.
func announces(body []byte, verdict events.Verdict) bool {
	var heard events.Verdict
	if json.Unmarshal(body, &heard) != nil {
		return false
	}
	// These change after the outcome.
	verdict.FailedHook = ""
	verdict.Owed = nil
	if heard.Truncated {
		verdict.Truncated = true
		verdict.Workloads = heard.Workloads
		verdict.Blockers = heard.Blockers
		verdict.Harm = heard.Harm
	}
	want, err := json.Marshal(verdict)
	return err == nil && bytes.Equal(bytes.TrimSpace(body), want)
}
