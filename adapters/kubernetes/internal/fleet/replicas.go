package fleet

import (
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
)

// detachedPod has its mark timed by this process's own clock.
type detachedPod struct {
	node   string
	mark   pods.Detachment
	seenAt time.Time
}

func (c *Cache) seeReplica(p *cachedPod, pod *corev1.Pod, deleted bool) {
	var group unique.Handle[string]
	running := !deleted && pod.DeletionTimestamp == nil
	if running && pods.Ready(pod) {
		group = unique.Make(pods.GroupKeyOf(pod))
	}
	c.serve(p, group)
	if mark, marked := pods.DetachmentOf(pod); !marked || !running {
		delete(c.detached, string(pod.UID))
	} else if c.detached[string(pod.UID)].mark != mark {
		c.detached[string(pod.UID)] = detachedPod{pod.Spec.NodeName, mark, time.Now()}
	}
}

// serve moves a pod to a group's count, or with the zero value to none.
func (c *Cache) serve(p *cachedPod, group unique.Handle[string]) {
	var none unique.Handle[string]
	if p.serves != none {
		c.ready[p.serves]--
		if c.ready[p.serves] == 0 {
			delete(c.ready, p.serves)
		}
	}
	p.serves = group
	if group != none {
		c.ready[group]++
	}
}

func (c *Cache) drop(name string) {
	if n := c.nodes[name]; n != nil {
		for _, p := range n.pods {
			c.serve(p, unique.Handle[string]{})
		}
	}
	delete(c.nodes, name)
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

// Abandoned returns, by node, the marks that their drains have stopped renewing.
func (c *Cache) Abandoned() map[string][]pods.Detachment {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	marks := map[string][]pods.Detachment{}
	for _, pod := range c.detached {
		if time.Since(pod.seenAt) > pods.DetachmentLife {
			marks[pod.node] = append(marks[pod.node], pod.mark)
		}
	}
	return marks
}
