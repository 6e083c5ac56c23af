package journal

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/digest"
	"github.com/allclear-io/allclear/internal/port"
)

// A drain of a workload, or of some pods, may leave something unaccounted for on a machine. That
// machine's next drain must know, so such drains are kept on a list: while they are open, and then if they did.

type unsettled struct {
	// Target is the same for all drains of one target, of which only the latest is listed.
	Target string `json:"target"`
	ID     string `json:"id"`
	// Hosts is empty while the drain is open.
	Hosts []string `json:"hosts,omitempty"`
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
	if target.Kind.IsMachine() {
		return nil
	}
	own := unsettled{Target: digest.Of(string(target.Kind), opened.UID, target.Namespace, target.Selector, strconv.FormatBool(target.Old)), ID: opened.ID}
	if drain.State().Ended() {
		for _, w := range unaccounted(drain) {
			own.Hosts = append(own.Hosts, w.Host)
		}
		own.Hosts = slices.Compact(slices.Sorted(slices.Values(own.Hosts)))
	}
	return Retry(ctx, func() error {
		cell, list, revision, err := readUnsettled(ctx, claims, opened)
		i := slices.IndexFunc(list, func(u unsettled) bool { return u.Target == own.Target })
		switch listed := i >= 0 && list[i].ID == own.ID; {
		case err != nil, listed && !drain.State().Ended(), !listed && drain.State().Ended() && (i >= 0 && list[i].ID > own.ID || i < 0 && len(own.Hosts) == 0):
			return err // nothing has changed, or a later drain has taken its place
		case i >= 0:
			list = slices.Delete(list, i, i+1)
		}
		if !drain.State().Ended() || len(own.Hosts) > 0 {
			list = append(list, own)
		}
		value, err := json.Marshal(list)
		if err == nil {
			_, err = cell.Swap(ctx, revision, value)
		}
		return err
	})
}

// LeftByOthers returns what other targets' drains could not account for on a machine, and its last
// drain, which may be nil, has not taken over already.
func LeftByOthers(ctx context.Context, log port.Log, claims port.Claims, opened events.Opened, last *Journal) (left []events.Workload, err error) {
	if !opened.Target.Kind.IsMachine() {
		return nil, nil
	}
	var before events.Verdict
	if last != nil {
		before = last.Drain.Verdict()
	}
	_, list, _, err := readUnsettled(ctx, claims, opened)
	for _, other := range list {
		if len(other.Hosts) > 0 && !slices.Contains(other.Hosts, opened.Target.Name) {
			continue
		}
		j := New(log, other.ID)
		if err := j.Sync(ctx); err != nil {
			return nil, err
		}
		if verdict := j.Drain.Verdict(); !j.Drain.Opened().Site.Same(opened.Site) || verdict.State.Ended() && verdict.EndedAt.Before(before.StartedAt) {
			continue
		}
		for _, w := range unaccounted(j.Drain) {
			if w.Host == opened.Target.Name && !slices.ContainsFunc(before.Workloads, func(known events.WorkloadVerdict) bool { return known.UID == w.UID }) {
				left = append(left, w)
			}
		}
	}
	return left, err
}
