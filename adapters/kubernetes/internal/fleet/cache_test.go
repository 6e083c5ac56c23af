package fleet

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubelet"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubetest"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
)

// splitCluster has one node and one pod, whose revisions are unrelated.
type splitCluster struct {
	*Cache
	nodeRev, podRev uint64
	// unwatched holds the node's changes that its watch has yet to deliver.
	unwatched []*corev1.Node
	readFault error
	closed    bool
	// now is the API server's clock.
	now metav1.Time
}

func newSplitCluster(podRev uint64) *splitCluster {
	c := &splitCluster{nodeRev: 1000, podRev: podRev, now: metav1.Unix(1_000_000, 0)}
	c.Cache = &Cache{
		changed: func(string) {}, nodes: map[string]*cachedNode{}, withGonePods: map[*cachedNode]bool{},
		readNode: func(context.Context, string) (uint64, bool, error) { return c.nodeRev, c.closed, c.readFault },
	}
	c.cordon(false)
	return c
}

func (c *splitCluster) cordon(closed bool) {
	c.nodeRev, c.closed = c.nodeRev+1, closed
	c.unwatched = append(c.unwatched, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "n", ResourceVersion: strconv.FormatUint(c.nodeRev, 10)},
		Spec:       corev1.NodeSpec{Unschedulable: closed},
	})
	if closed {
		c.unwatched[len(c.unwatched)-1].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, TimeAdded: new(c.now)}}
	}
}

func (c *splitCluster) watchNode() {
	for _, node := range c.unwatched {
		c.seeNode(node, false)
	}
	c.unwatched = nil
}

// endPod shows the cache the pod's last record.
func (c *splitCluster) endPod(ctx context.Context, byEviction bool) error {
	pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodSucceeded}}
	pod.UID, pod.Spec.NodeName, pod.ResourceVersion = "p", "n", strconv.FormatUint(c.podRev, 10)
	if byEviction {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI", LastTransitionTime: c.now}}
	}
	return c.seePod(ctx, pod, true, true)
}

func TestTheCacheOrdersPodsAndClosingsWithUnrelatedRevisions(t *testing.T) {
	type step int
	const (
		cordon step = iota
		uncordon
		watch
		evict
		stop
		wait
	)
	for name, want := range map[string]struct {
		steps                   []step
		marked, likely, inScope bool
	}{
		"evicted after the cordon":                 {[]step{watch, cordon, watch, evict}, true, false, true},
		"the eviction overtakes the cordon":        {[]step{watch, cordon, evict}, true, false, true},
		"the node is not known yet":                {[]step{cordon, evict}, true, false, true},
		"evicted before the cordon":                {[]step{watch, evict, cordon}, false, false, false},
		"evicted before anything was known":        {[]step{evict, cordon}, false, false, false},
		"evicted under an earlier cordon":          {[]step{watch, cordon, evict, uncordon, cordon}, false, false, false},
		"evicted under an earlier, watched cordon": {[]step{watch, cordon, watch, evict, wait, uncordon, cordon}, false, false, false},
		"the eviction overtakes a second cordon":   {[]step{watch, cordon, watch, uncordon, cordon, evict}, false, true, true},
		"the node watch lags for long":             {[]step{watch, cordon, evict, wait}, true, false, true},
		"stopped after the cordon":                 {[]step{watch, cordon, watch, stop}, false, false, true},
		"stopped before the cordon":                {[]step{watch, stop, cordon}, false, false, false},
	} {
		for _, podRev := range []uint64{1, 1_000_000} {
			c := newSplitCluster(podRev)
			for _, step := range append(want.steps, watch) {
				switch step {
				case cordon, uncordon:
					c.cordon(step == cordon)
				case wait:
					c.now.Time = c.now.Add(time.Minute)
					c.forget(time.Now().Add(time.Minute))
				case watch:
					c.watchNode()
				case evict, stop:
					if err := c.endPod(t.Context(), step == evict); err != nil {
						t.Fatal(err)
					}
				}
			}
			machine := c.Machine("n")
			likely := len(machine.LikelyEvicted) > 0
			inScope := machine.Seen[0].Workload != nil
			if machine.Marked != want.marked || likely != want.likely || inScope != want.inScope {
				t.Errorf("%s, at pod revision %d: marked is %t, likely evicted %t, and in scope %t", name, podRev, machine.Marked, likely, inScope)
			}
		}
	}
}

func TestTheCacheDoesNotPassAnEvictionThatItCannotPlace(t *testing.T) {
	c := newSplitCluster(1)
	c.readFault = errors.New("no answer")
	if err := c.endPod(t.Context(), true); !errors.Is(err, c.readFault) || c.position != 0 {
		t.Fatalf("got %v at position %d", err, c.position)
	}
}

func TestAReplicaServesElsewhereOnlyOnAnOpenNodeAndAfterThisOnesClosing(t *testing.T) {
	c := NewCache(nil, func(string) {})
	setNode := func(name string, closed bool) {
		c.seeNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid"}, Spec: corev1.NodeSpec{Unschedulable: closed}}, false)
	}
	peer := kubetest.Pod("peer", "other")
	expect := func(when string, want bool) {
		if got := c.ServesElsewhere(pods.GroupKeyOf(peer), "n"); got != want {
			t.Errorf("%s: got %t", when, got)
		}
	}
	setNode("n", false)
	if err := c.seePod(t.Context(), peer, false, true); err != nil {
		t.Fatal(err)
	}
	setNode("other", false)
	expect("before the watch shows this node's closing", false)
	setNode("n", true)
	expect("after it", true)
	setNode("other", true)
	expect("once the other node is closed too", false)
}

func TestAKubeletIsAskedAgainOnceItsCacheHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newSplitCluster(1)
		c.cordon(true)
		c.watchNode()
		c.sweep(nil, 1)
		changes := make(chan string, 1)
		c.changed = func(node string) { changes <- node }
		if !c.Unwatched("n") || c.Unwatched("n") {
			t.Fatal("it is not asked just once after the list")
		}
		asked := time.Now()
		<-changes
		if time.Since(asked) < kubelet.CacheAge || !c.Unwatched("n") || c.Unwatched("n") {
			t.Errorf("it is not asked just once more after %s", time.Since(asked))
		}
	})
}
