package hook

import (
	"context"
	"slices"
	"time"
)

// pollInterval bounds the delay of a release. Polling sees a dropped lock, which no file event shows.
const pollInterval = 20 * time.Millisecond

type peerState string

const (
	peerAbsent  peerState = "absent"
	peerRunning peerState = "running"
	peerDied    peerState = "died"
)

// state is one of the above, or else the outcome of the peer's scripts.
func (s stamp) state() peerState {
	switch {
	case s.Run == "":
		return peerAbsent
	case s.Outcome != "":
		return peerState(s.Outcome)
	case s.alive:
		return peerRunning
	}
	return peerDied
}

// barrier is one run's view of its peers.
type barrier struct {
	dir   string
	peers []string
	// stale holds the runs that were over before this one arrived, such as a liveness restart's.
	stale map[string]bool
	// countsFrom holds the runs whose scripts were over before this one arrived, with when each begins to count.
	// Until then it may be a liveness restart's, with the deletion's own run still to come.
	countsFrom map[string]time.Time
	// arriveBy is when an absent peer stops holding this one.
	arriveBy time.Time
}

// newBarrier must precede this run's own stamp, on sight of which a peer may leave.
func newBarrier(dir string, peers []string, arrival time.Duration) barrier {
	const together = time.Second // the kubelet starts a deletion's hooks all at once
	now := time.Now()
	b := barrier{dir: dir, peers: peers, stale: map[string]bool{}, countsFrom: map[string]time.Time{}, arriveBy: now.Add(arrival)}
	for _, peer := range peers {
		s := readStamp(dir, peer)
		switch {
		case !s.alive:
			b.stale[s.Run] = true
		case now.Sub(s.Arrived) > together && s.Outcome != "":
			b.countsFrom[s.Run] = b.arriveBy
		case s.Outcome != "":
			b.countsFrom[s.Run] = now.Add(min(arrival, together))
		}
	}
	return b
}

func (b barrier) state(peer string, now time.Time) peerState {
	if s := readStamp(b.dir, peer); !b.stale[s.Run] && !now.Before(b.countsFrom[s.Run]) {
		return s.state()
	}
	return peerAbsent
}

// holds reports whether any peer is still worth waiting for. It looks at all of them every time,
// because one that was given up on may yet arrive.
func (b barrier) holds(now time.Time, see func(peer string, state peerState)) bool {
	holding := false
	for _, peer := range b.peers {
		state := b.state(peer, now)
		if state == peerAbsent && now.Before(b.arriveBy) {
			holding = true
			continue
		}
		see(peer, state)
		holding = holding || state == peerRunning
	}
	return holding
}

// await returns once finished is closed and no peer holds this one. It tells of each change in a peer,
// also while this container's own scripts run.
func (b barrier) await(ctx context.Context, finished <-chan struct{}, changed func(peer string, state peerState)) {
	seen := map[string]peerState{}
	see := func(peer string, state peerState) {
		if seen[peer] != state {
			seen[peer] = state
			changed(peer, state)
		}
	}
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for b.holds(time.Now(), see) || finished != nil {
		select {
		case <-ctx.Done():
			return
		case <-finished:
			finished = nil
		case <-poll.C:
		}
	}
}

func others(name string, peers []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(peers))), func(peer string) bool { return peer == name })
}
