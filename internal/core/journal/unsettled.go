package journal

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// A drain may leave something unaccounted for that is another target's too: its machine's, its owner's, or a
// namesake's. That target's next drain must know, so such drains are kept on a list. So are the open drains of
// targets that are no machine, which spares a machine's drain from reading every open one.

// namesakeWindow is how long what a drain left counts for an owner, or for another machine of the same name.
const namesakeWindow = 24 * time.Hour

type unsettled struct {
	// Target is the same for all drains of one target, of which only the latest is listed.
	Target string `json:"target"`
	ID     string `json:"id"`
	// Hosts is empty while the drain is open.
	Hosts []string `json:"hosts,omitempty"`
	// Until, if set, is when it leaves the list. A machine's own next drain inherits without it.
	Until time.Time `json:"until,omitzero"`
}

func readUnsettled(ctx context.Context, claims port.Claims, opened events.Opened) (cell port.Cell, list []unsettled, revision uint64, err error) {
	cell = claims.UnsettledCell(opened.Cluster, opened.Target.Kind.Orchestrator())
	value, revision, err := cell.Get(ctx)
	if err == nil && len(value) > 0 {
		err = json.Unmarshal(value, &list)
	}
	return cell, list, revision, err
}

// unaccounted returns the workloads that may still run although no record says so.
func unaccounted(drain *fsm.Drain) []events.Workload {
	unproven := map[string]bool{}
	for _, w := range drain.Verdict().Workloads {
		unproven[w.UID] = w.Status != events.Stopped
	}
	return slices.DeleteFunc(drain.Leftovers(), func(w events.Workload) bool {
		return !unproven[w.UID] || !fsm.Unaccounted(w) && !w.Untracked || w.Host == ""
	})
}

// NoteUnsettled lists the drain as it stands, or takes it off the list.
func NoteUnsettled(ctx context.Context, claims port.Claims, drain *fsm.Drain) error {
	opened := drain.Opened()
	target := opened.Target
	own := unsettled{Target: targetKey(opened), ID: opened.ID}
	if target.Kind.IsMachine() {
		own.Until = drain.UpdatedAt().Add(namesakeWindow)
		if !drain.State().Ended() {
			return nil
		}
	}
	if drain.State().Ended() {
		for _, w := range unaccounted(drain) {
			own.Hosts = append(own.Hosts, w.Host)
		}
		own.Hosts = slices.Compact(slices.Sorted(slices.Values(own.Hosts)))
	}
	doubted, attestation := drain.Doubt()
	began, _ := startOf(doubted)
	// A doubt that is only handed on must not go round the targets for ever.
	doubting := attestation == nil && (doubted == opened.ID || drain.UpdatedAt().Sub(began) < namesakeWindow)
	if doubting && drain.State().Ended() {
		own.Hosts = nil
		own.Until = drain.UpdatedAt().Add(namesakeWindow)
		if target.Kind.IsMachine() {
			own.Hosts = []string{target.Name}
		}
	}
	keep := !drain.State().Ended() || len(own.Hosts) > 0 || doubting
	return Retry(ctx, func() error {
		cell, list, revision, err := readUnsettled(ctx, claims, opened)
		i := slices.IndexFunc(list, func(u unsettled) bool { return u.Target == own.Target })
		switch listed := i >= 0 && list[i].ID == own.ID; {
		case err != nil, listed && !drain.State().Ended(), !listed && drain.State().Ended() && (i >= 0 && list[i].ID > own.ID || i < 0 && !keep):
			return err // nothing has changed, or a later drain has taken its place
		case i >= 0:
			list = slices.Delete(list, i, i+1)
		}
		list = slices.DeleteFunc(list, func(u unsettled) bool { return !u.Until.IsZero() && u.Until.Before(drain.UpdatedAt()) })
		if keep {
			list = append(list, own)
		}
		value, err := json.Marshal(list)
		if err == nil {
			_, err = cell.Swap(ctx, revision, value)
		}
		return err
	})
}

func targetKey(opened events.Opened) string {
	target := opened.Target
	return wire.Digest(string(target.Kind), opened.UID, target.Namespace, target.Selector, strconv.FormatBool(target.Old))
}

// LeftByOthers returns what other targets' drains could not account for of this one, and its last
// drain, which may be nil, has not taken over already. Doubted is a drain whose lost events may have shown more.
func LeftByOthers(ctx context.Context, log port.Log, claims port.Claims, opened events.Opened, last *Journal, now time.Time) (left []events.Workload, doubted string, err error) {
	var before events.Verdict
	if last != nil {
		before = last.Drain.Verdict()
	}
	taken := map[string]bool{}
	for _, w := range before.Workloads {
		taken[w.UID] = true
	}
	ids, err := otherDrains(ctx, claims, opened)
	for _, id := range ids {
		j := New(log, id)
		if err := j.Inspect(ctx, nil, events.Opened{}); err != nil {
			return nil, "", err
		}
		other := j.Drain.Opened()
		ended := j.Drain.State().Ended()
		if other.UID != "" && !other.Site.Same(opened.Site) || id == opened.ID || last != nil && id == last.id || targetKey(other) == targetKey(opened) || ended && j.Drain.UpdatedAt().Before(before.StartedAt) {
			continue
		}
		if ended && now.Sub(j.Drain.UpdatedAt()) > namesakeWindow && (other.Target.Kind.IsMachine() || !opened.Target.Kind.IsMachine()) {
			continue
		}
		// Two machines share no workload, nor do two owners.
		if drain, attestation := j.Doubt(); drain != "" && attestation == nil && j.Target().Kind.IsMachine() != opened.Target.Kind.IsMachine() {
			doubted = drain
		}
		for _, w := range unaccounted(j.Drain) {
			if alias := opened.Target.Alias; alias != "" && alias == other.Target.Alias {
				w.Host = opened.Target.Name
				w.Untracked = true // its client has lost its ID, and with it all that it ran
			}
			if fsm.Belongs(w, opened.Target) && !taken[w.UID] {
				left = append(left, w)
				taken[w.UID] = true
			}
		}
	}
	return left, doubted, err
}

// otherDrains returns those that may have left something of the target.
func otherDrains(ctx context.Context, claims port.Claims, opened events.Opened) (ids []string, err error) {
	target := opened.Target
	switch {
	case target.Kind == events.KindPod || target.Kind == events.KindPods || target.Old:
		return nil, nil // a pod that has gone has no labels left to select it by
	case !target.Kind.IsMachine():
		ids, err = claims.Claimed(ctx, opened.Cluster, target.Kind.Orchestrator())
		if err != nil {
			return nil, err
		}
	}
	_, list, _, err := readUnsettled(ctx, claims, opened)
	for _, other := range list {
		if len(other.Hosts) == 0 || target.Kind != events.KindNode || slices.Contains(other.Hosts, target.Name) {
			ids = append(ids, other.ID)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), err
}
