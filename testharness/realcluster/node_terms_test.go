//go:build realcluster

package realcluster

import (
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestNoCommandLosesItsGates(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("a takeover keeps the waiter's pause", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			waiter := a.wait(t, node, "--settle", "6s")
			waiter.blockedBy(t, "TargetOpen")
			began := time.Now()
			d := a.drain(t, node)
			if took := waiter.ends(t, exitComplete).EndedAt.Sub(began); took < 6*time.Second {
				t.Errorf("the waiter's pause lasted %s", took)
			}
			mentions(t, d.exits(t, exitComplete).stderr.String(), "keeps its --settle=6s")
		})

		t.Run("a waiter outlasts a drain that switched a gate off", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			k.playVolume(t, "disk", node)
			waiter := a.wait(t, node)
			waiter.blockedBy(t, "TargetOpen")
			a.run(t, exitComplete, "drain", node, "--wait-volumes=false")
			waiter.blockedBy(t, "VolumeAttached")
			k.playDetach(t, "disk", node)
			waiter.ends(t, exitComplete)
		})

		t.Run("and so does one that joins it", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			k.playVolume(t, "spare", node)
			api := k.playReadyPod(t, "api", node)
			d := a.drain(t, node, "--force", "--wait-volumes=false")
			d.reports(t, api.uid, "stopping")
			waiter := a.wait(t, node)
			k.playExit(t, api)
			d.exits(t, exitComplete)
			waiter.blockedBy(t, "VolumeAttached")
		})

		t.Run("a node that empties after a timeout is announced", func(t *testing.T) {
			r := startService(t)
			slow := k.playOneNode(t)
			db := k.playPod(t, "db", slow)
			waiter := allclear{flags: []string{"--server", "nats://" + natsAddress}}.wait(t, slow, "--timeout", outOfTime)
			waiter.blockedBy(t, "TargetOpen")
			k.kubectl(t, "cordon", slow)
			k.evict(t, db)
			waiter.exits(t, exitTimedOut)
			k.playExit(t, db)
			equal(t, "the status of db", r.completes(t, slow, 2).workload(db.uid).Status, "stopped")
		})
	}, "NODES=0")
}

// The test plays a controller that Kubernetes does not know, under a field manager of its own.
func TestPinnedPodOfACustomController(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		widget := func(p *corev1.PodTemplateSpec) {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "rig.test/v1", Kind: "Widget", Name: "w", UID: "w", Controller: new(true)}}
		}
		first := k.startPod(t, "widget", widget)
		k.createDeployment(t, "web")
		k.awaitPod(t, "web", node1)
		a := newAllclear(t)
		forecast := a.run(t, 0, "check", target1).stdout.String()
		mentions(t, forecast, "shop/widget", "fixed node name")
		equal(t, "the number of pods that may come back", strings.Count(forecast, "may come back"), 1)

		d := a.drain(t, target1)
		await(t, "its record to go", func() bool { return k.record(t, first) == nil })
		second := k.createPod(t, "widget", widget)
		equal(t, "the status of the second pod", d.ends(t, exitComplete).workload(second.uid).Status, "stopped")
	})
}

func TestNodeDeletedRightAfterItsPods(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		node := k.playOneNode(t)
		api := k.playPod(t, "api", node)
		gate := &podWatchGate{}
		d := newAllclear(t, k.through(t, gate.install)).drain(t, node, "--force")
		d.reports(t, api.uid, "stopping")

		gate.Lock()
		k.playExit(t, api)
		k.kubectl(t, "delete", "node", node)
		deleted := time.Now()
		d.until(t, "the pod watch to trail by five seconds", func(verdict) bool { return time.Since(deleted) > 5*time.Second })
		gate.Unlock()
		equal(t, "the evidence", d.ends(t, exitComplete).Evidence, "confirmed")
	}, "NODES=0")
}

// podWatchGate holds back what pod watches deliver while it is locked.
type podWatchGate struct{ sync.RWMutex }

type gatedBody struct {
	io.ReadCloser
	gate *podWatchGate
}

func (b gatedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.gate.RLock()
	defer b.gate.RUnlock()
	return n, err
}

func (g *podWatchGate) install(proxy *httputil.ReverseProxy) {
	proxy.ModifyResponse = func(response *http.Response) error {
		if asked := response.Request.URL; strings.HasSuffix(asked.Path, "/pods") && asked.Query().Has("watch") {
			response.Body = gatedBody{response.Body, g}
		}
		return nil
	}
}

func TestReplacementsThatNoDrainSawLeave(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.createDeployment(t, "web")
		k.awaitPod(t, "web", node1)
		k.kubectl(t, "patch", "deployment", "web", "--type=merge", "-p", `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`)
		kubectlDrain(t, node1).exits(t, 0)

		d := newAllclear(t).wait(t, target1, "--wait-replacements")
		first := d.explains(t, "ReplacementNotReady", "cannot be scheduled").blocker("ReplacementNotReady").Message
		k.kubectl(t, "rollout", "restart", "deployment/web")
		d.until(t, "the next ReplicaSet's pod to hold it", func(v verdict) bool {
			message := v.blocker("ReplacementNotReady").Message
			return message != first && strings.Contains(message, "cannot be scheduled")
		})
		k.kubectl(t, "scale", "deployment/web", "--replicas=0")
		d.ends(t, exitComplete)
	})
}

func TestARetryOutlivesAKill(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api, a := k.startPod(t, "api", held, grace(2)), newAllclear(t)
		a.drain(t, target1, "--force", "--fail-on-killed").ends(t, exitFailed)
		await(t, "its record to go", func() bool { return k.record(t, api) == nil })
		requireClear(t, a.drain(t, target1, "--force", "--fail-on-killed").ends(t, exitComplete), "confirmed", api)
	})
}
