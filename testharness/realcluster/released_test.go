//go:build realcluster

package realcluster

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// release is a line of .ci/released.
type release string

const (
	firstRelease release = "bd80782"
	// secondRelease is the first that keeps a log of rolls.
	secondRelease release = "59add06"
)

// from returns the same user, with that release's binary.
func (a allclear) from(r release) allclear {
	a.release = r
	return a
}

func (a allclear) released() allclear { return a.from(firstRelease) }

func TestTheLastReleaseSharesAStore(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("its client follows this service", func(t *testing.T) {
			node, old := k.playOneNode(t), newAllclear(t).serve(t, "--allow-drain").released()
			k.playVolume(t, "db", node)
			api := k.playReadyPod(t, "api", node)
			d := old.drain(t, node, "--force")
			k.playEviction(t, api)
			d.explains(t, "VolumeAttached", "pv-db")
			k.playDetach(t, "db", node)
			v := parseVerdict(t, d.exits(t, exitComplete).stdout.Bytes())
			equal(t, "the number of workloads", len(v.Workloads), 1)
		})

		t.Run("its engine completes no drain of a silent node", func(t *testing.T) {
			node, a := k.playSilentNode(t), newAllclear(t)
			d := a.drain(t, node)
			d.blockedBy(t, "NodeUnreachable")
			d.signal(t, os.Interrupt)
			d.exits(t, exitDetached)

			held := a.released().verdict(t, exitTimedOut, "drain", node, "--timeout", outOfTime)
			equal(t, "the drain's blocker", held.Blockers[0].Reason, "NodeUnreachable")
			a.run(t, 0, "attest", node, "--reason", "off")
			equal(t, "the evidence that it reads", a.released().verdict(t, exitComplete, "status", node).Evidence, "attested")
		})

		t.Run("a drain that it left open moves to these rules", func(t *testing.T) {
			node, a := k.playSilentNode(t), newAllclear(t)
			first := a.released().wait(t, node)
			first.blockedBy(t, "TargetOpen")
			first.signal(t, os.Interrupt)
			first.exits(t, exitDetached)
			k.kubectl(t, "cordon", node)

			d := a.wait(t, node)
			d.blockedBy(t, "NodeUnreachable")
			a.run(t, 0, "attest", node, "--reason", "off")
			equal(t, "the evidence", d.ends(t, exitComplete).Evidence, "attested")
		})
	}, "NODES=0")
}

func (k cluster) playSilentNode(t *testing.T) string {
	t.Helper()
	name := "silent-" + strings.ToLower(rand.Text())
	_, err := k.api.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(t, err)
	k.playBoot(t, name, "first", corev1.ConditionUnknown)
	return name
}
