package fsm

import (
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
)

// A node leaves its load balancers once each of its owners serves elsewhere. They then get a while to let go of
// it, since nothing shows when they have. No workload is evicted before that.

// balancers is how far that has got.
type balancers struct {
	// letGoAt is set when the node is seen to be excluded.
	letGoAt time.Time
}

// nodeIsOutOfBalancers speaks up once that is the next step, or has failed. Until then the workloads hold the drain.
func nodeIsOutOfBalancers(d *Drain) []blocker {
	if d.awaitsBalancers() {
		return blockedBy(events.ReasonSettling, "", fmt.Sprintf("load balancers get %s to let go of the node, until %s; --load-balancer-delay sets that",
			d.opened.Policy.BalancerDelay, d.balancers.letGoAt.Format(time.RFC3339)))
	}
	try := d.ledger.latest[actionKey{kind: events.ActionExclude}]
	isNext := d.target.Closed && d.scope.tally.Running == 0
	worthNaming := isNext || try.Stage == events.ActionFailed
	if d.awaitsExclusion() && worthNaming {
		return blockedBy(events.ReasonTargetOpen, "", withNote("the node has yet to be taken out of its load balancers", try.Detail))
	}
	return nil
}

func (d *Drain) awaitsExclusion() bool {
	asked := d.opened.Policy.Act && d.opened.Policy.ExcludeFromBalancers
	return asked && !d.target.Excluded && !d.target.Gone
}

func (d *Drain) awaitsBalancers() bool { return d.target.Excluded && d.now.Before(d.balancers.letGoAt) }

func (d *Drain) noteExclusion(excluded bool) {
	if excluded && !d.target.Excluded {
		delay := time.Duration(d.opened.Policy.BalancerDelay)
		d.balancers.letGoAt = d.now.Add(delay)
		d.stayQuietFor(delay)
	}
}

func (d *Drain) balancerHold() events.Blocker {
	if d.awaitsExclusion() || d.awaitsBalancers() {
		return events.Blocker{Reason: events.ReasonRunning, Message: "keeps serving until the node is out of its load balancers"}
	}
	return events.Blocker{}
}

// needExclusion waits for no more than each owner's first replica elsewhere. A second may need an eviction first.
func (d *Drain) needExclusion(work *Work) {
	d.wakeWhenDue(work, d.balancers.letGoAt)
	if !d.mayEvict() || !d.awaitsExclusion() {
		return
	}
	for _, m := range d.scope.order {
		servesElsewhere := m.replicas != nil && m.replicas.Elsewhere && !d.now.Before(m.replacedAt)
		if d.evictable(m) && !servesElsewhere && d.replacementHold(m).Reason != "" {
			return
		}
	}
	work.Exclude = true
}
