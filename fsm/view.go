package fsm

import "github.com/allclear-io/allclear/events"

// FirstRead holds every drain until its opening snapshot is whole.
var FirstRead = events.Blocker{Reason: events.ReasonStaleView, Message: "the first read of the cluster has not finished"}

// view is whether the log shows the cluster.
type view struct {
	// synced is set for good once the opening snapshot is whole.
	synced bool
	// stale is why the cluster cannot be seen now, or empty.
	stale string
}

func viewIsWhole(d *Drain) []blocker {
	switch {
	case d.lost.own != nil:
		return blockedBy(events.ReasonStaleView, "", "the log has lost events, so it no longer shows what held the drain")
	case d.view.stale != "":
		return blockedBy(events.ReasonStaleView, "", "allclear cannot see the cluster, and keeps trying: "+d.view.stale)
	case !d.view.synced:
		return []blocker{reported(FirstRead)}
	}
	return nil
}

type viewSeen events.View

func (f viewSeen) isNews(d *Drain) bool { return f.after(d.view) != d.view }

func (f viewSeen) apply(d *Drain) { d.view = f.after(d.view) }

func (f viewSeen) after(before view) view {
	return view{synced: before.synced || f.Stale == "", stale: f.Stale}
}
