//go:build realcluster

package realcluster

import "testing"

// fixture is the first node of a cluster, in terms that every orchestrator has.
type fixture interface {
	// run runs a subtest, and leaves the node open and empty.
	run(t *testing.T, name string, body func(t *testing.T))
	target(node string) string
	drain(t *testing.T, a allclear) drain
	// startHeld starts a workload that outlives SIGTERM until it is released.
	startHeld(t *testing.T) (uid string, process life)
	closed(t *testing.T) bool
	// close and reopen act as an administrator would, without allclear.
	close(t *testing.T)
	reopen(t *testing.T)
}

type kubernetesFixture struct{ cluster }

func (kubernetesFixture) target(node string) string { return "node/" + node }

func (kubernetesFixture) drain(t *testing.T, a allclear) drain { return a.drain(t, target1, "--force") }

func (k kubernetesFixture) startHeld(t *testing.T) (string, life) {
	p := k.startPod(t, "api", held)
	t.Cleanup(func() { p.release(t) })
	return p.uid, p.life
}

func (k kubernetesFixture) closed(t *testing.T) bool { return k.cordoned(t, node1) }
func (k kubernetesFixture) close(t *testing.T)       { k.kubectl(t, "cordon", node1) }
func (k kubernetesFixture) reopen(t *testing.T)      { k.kubectl(t, "uncordon", node1) }

type nomadFixture struct{ nomad }

func (nomadFixture) target(node string) string { return "nomad-node/" + node }

func (nomadFixture) drain(t *testing.T, a allclear) drain { return a.drain(t, nomadTarget) }

func (n nomadFixture) startHeld(t *testing.T) (string, life) {
	a := n.startJob(t, "api", slow)
	return a.uid, a.life
}

func (n nomadFixture) closed(t *testing.T) bool { return !n.eligible(t) }
func (n nomadFixture) close(t *testing.T)       { n.setEligible(t, nodeID1, false) }
func (n nomadFixture) reopen(t *testing.T)      { n.stopDrain(t, true) }
