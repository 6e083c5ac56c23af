//go:build realcluster

package realcluster

import (
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// playReplicaSet makes an owner whose pods the test makes itself.
func (k cluster) playReplicaSet(t *testing.T, app string, replicas int32) podOption {
	t.Helper()
	_, err := k.api.AppsV1().ReplicaSets(namespace).Create(t.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: selector(app), Template: template(app)},
	}, metav1.CreateOptions{})
	must(t, err)
	return ownedBy(app)
}

func TestFleetReplacements(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("are awaited between the nodes of a batch", func(t *testing.T) {
			_, nodes := k.playPool(t, 3)
			web, a := k.playReplicaSet(t, "web", 1), newAllclear(t)
			old := k.playReadyPod(t, "web-1", nodes[0], web)
			d := a.drain(t, nodes[0], nodes[1])
			k.playEviction(t, old)
			d.explains(t, "ReplacementNotReady", "shop/web")
			equal(t, "the next node's cordon", k.cordoned(t, nodes[1]), false)
			k.playReadyPod(t, "web-2", nodes[2], web)
			d.exits(t, exitComplete).verdicts(t, 2)
		})

		t.Run("unless that is switched off", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			old := k.playReadyPod(t, "api-1", nodes[0], k.playReplicaSet(t, "api", 1))
			d := newAllclear(t).drain(t, nodes[0], nodes[1], "--wait-replacements=false")
			k.playEviction(t, old)
			d.exits(t, exitComplete).verdicts(t, 2)
		})

		t.Run("one does not count for two nodes", func(t *testing.T) {
			_, nodes := k.playPool(t, 3)
			cart, a := k.playReplicaSet(t, "cart", 2), newAllclear(t)
			old := []pod{k.playReadyPod(t, "cart-1", nodes[0], cart), k.playReadyPod(t, "cart-2", nodes[1], cart)}
			d := a.drain(t, nodes[0], nodes[1], "--max-unavailable", "2", "--wait-replacements")
			await(t, "both evictions", func() bool {
				return k.record(t, old[0]).DeletionTimestamp != nil && k.record(t, old[1]).DeletionTimestamp != nil
			})
			next := []pod{k.createPod(t, "cart-3", boundTo(nodes[2]), cart), k.createPod(t, "cart-4", boundTo(nodes[2]), cart)}
			k.playExit(t, old[0])
			k.playExit(t, old[1])
			d.explains(t, "ReplacementNotReady", "shop/cart")
			k.playReady(t, next[0])
			d.explains(t, "ReplacementNotReady", "1 of 2")
			k.playReady(t, next[1])
			d.exits(t, exitComplete).verdicts(t, 2)
		})

		for kind, owner := range map[string]podOption{"a ReplicaSet": k.playReplicaSet(t, "shop", 2), "a custom controller": controlledBy("Widget", "widget")} {
			t.Run("nor before "+kind+" has made the second", func(t *testing.T) {
				pool, nodes := k.playPool(t, 3)
				name := strings.TrimPrefix(pool, "pool=")
				old := []pod{k.playReadyPod(t, name+"-1", nodes[0], owner), k.playReadyPod(t, name+"-2", nodes[1], owner)}
				a := newAllclear(t)
				d := a.drain(t, nodes[0], nodes[1], "--max-unavailable", "2", "--wait-replacements")
				await(t, "both evictions", func() bool {
					return k.record(t, old[0]).DeletionTimestamp != nil && k.record(t, old[1]).DeletionTimestamp != nil
				})
				k.playExit(t, old[0])
				k.playExit(t, old[1])
				k.playReadyPod(t, name+"-3", nodes[2], owner)
				d.explains(t, "ReplacementNotReady", "1 of 2")
				drain{d.process, a, nodes[1]}.explains(t, "ReplacementNotReady", "1 of 2")
				k.playReadyPod(t, name+"-4", nodes[2], owner)
				d.exits(t, exitComplete).verdicts(t, 2)
			})
		}

		t.Run("a retry counts those that a custom controller made during the first try", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			gadget, a := controlledBy("Gadget", "gadget"), newAllclear(t)
			old := k.playReadyPod(t, "gadget-1", nodes[0], gadget)
			first := a.drain(t, nodes[0], "--wait-replacements")
			k.playEviction(t, old)
			next := k.createPod(t, "gadget-2", boundTo(nodes[1]), gadget)
			first.explains(t, "ReplacementNotReady", "gadget-2")
			a.run(t, 0, "cancel", nodes[0])
			first.ends(t, exitCancelled)

			retry := a.drain(t, nodes[0], "--wait-replacements")
			retry.explains(t, "ReplacementNotReady", "gadget-2")
			k.playReady(t, next)
			retry.ends(t, exitComplete)
		})

		t.Run("a batch adds its gate to a drain that it joins", func(t *testing.T) {
			_, nodes := k.playPool(t, 3)
			mail, a := k.playReplicaSet(t, "mail", 1), newAllclear(t)
			old := k.playReadyPod(t, "mail-1", nodes[0], mail)
			alone := a.drain(t, nodes[0])
			alone.reports(t, old.uid, "stopping")
			alone.signal(t, os.Interrupt)
			alone.exits(t, exitDetached)
			k.playExit(t, old)

			d := a.drain(t, nodes[0], nodes[1])
			d.explains(t, "ReplacementNotReady", "shop/mail")
			equal(t, "the next node's cordon", k.cordoned(t, nodes[1]), false)
			k.playReadyPod(t, "mail-2", nodes[2], mail)
			d.exits(t, exitComplete).verdicts(t, 2)
		})
	}, "NODES=0")
}
