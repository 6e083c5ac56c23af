package fleet

import (
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
)

// detachedPod has its mark timed by this process's own clock.
type detachedPod struct {
	node   string
	mark   pods.Detachment
	seenAt time.Time
}

// noGroup is the group of a pod that does not serve.
var noGroup unique.Handle[string]

func (c *Cache) seeReplica(n *cachedNode, p *cachedPod, pod *corev1.Pod, deleted bool) {
	running := !deleted && pod.DeletionTimestamp == nil
	group := noGroup
	if running && pods.Ready(pod) {
		group = unique.Make(pods.GroupKeyOf(pod))
	}
	c.serve(n, p, group)

	uid := string(pod.UID)
	mark, marked := pods.DetachmentOf(pod)
	if !marked || !running {
		delete(c.detached, uid)
		return
	}
	if c.detached[uid].mark != mark {
		c.detached[uid] = detachedPod{pod.Spec.NodeName, mark, time.Now()}
	}
}

// serve moves a pod to a group's counts.
func (c *Cache) serve(n *cachedNode, p *cachedPod, group unique.Handle[string]) {
	move(c.ready, &p.serves, group)
	if !n.isOpen() {
		group = noGroup
	}
	move(c.readyOpenly, &p.servesOpenly, group)
}

func move(counts map[unique.Handle[string]]int, counted *unique.Handle[string], group unique.Handle[string]) {
	if *counted != noGroup {
		counts[*counted]--
		if counts[*counted] == 0 {
			delete(counts, *counted)
		}
	}
	*counted = group
	if group != noGroup {
		counts[group]++
	}
}

// ServesElsewhere reports whether the owner with that pods.GroupKey has a ready pod on an open node. It says so only once
// its watch has shown this node's closing, and so every closing before that. A nil cache knows of none.
func (c *Cache) ServesElsewhere(key, node string) bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[node]
	return c.fault == nil && n != nil && n.closed && c.readyOpenly[unique.Make(key)] > 0
}

// Ready reports whether the owner with that pods.GroupKey has a pod that serves. A nil cache knows nothing.
func (c *Cache) Ready(key string) (ready, known bool) {
	if c == nil {
		return false, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ready[unique.Make(key)] > 0, c.position > 0
}

// Abandoned returns, by node, the detachments that their drains have stopped renewing.
func (c *Cache) Abandoned() map[events.Target][]events.Change {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	changes := map[events.Target][]events.Change{}
	for uid, pod := range c.detached {
		if time.Since(pod.seenAt) > pods.DetachmentLife {
			node := events.Target{Kind: events.KindNode, Name: pod.node}
			changes[node] = append(changes[node], pod.mark.Change(uid))
		}
	}
	return changes
}
