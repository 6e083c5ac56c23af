//go:build realcluster && karpenter

package realcluster

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// These tests run the program in testharness/karpenter. The script named run, in that folder, is the way in.

const nodeClaim = `
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: first, finalizers: [karpenter.sh/termination]}
spec:
  nodeClassRef: {group: karpenter.test.sh, kind: TestNodeClass, name: default}
  requirements: []
`

type karpenter struct{ *process }

// startKarpenter makes the first node one that Karpenter has launched, and starts the controller.
func (k cluster) startKarpenter(t *testing.T) karpenter {
	t.Helper()
	program := os.Getenv("KARPENTER_PROGRAM")
	k.kubectl(t, "create", "-f", placeFile(t, rigPath("crd.yaml"), succeeds(t, "", program, "crd")))
	await(t, "the API server to serve NodeClaims", func() bool { return exec.Command("kubectl", "get", "nodeclaims").Run() == nil })
	k.kubectl(t, "create", "-f", placeFile(t, rigPath("claim.yaml"), nodeClaim))
	k.kubectl(t, "patch", "nodeclaim", "first", "--subresource=status", "--type=merge", "-p", `{"status": {"providerID": "test://first"}}`)
	k.kubectl(t, "patch", "node", node1, "-p", `{"spec": {"providerID": "test://first"},
		"metadata": {"finalizers": ["karpenter.sh/termination"], "labels": {"karpenter.test.sh/testnodeclass": "default"}}}`)
	return karpenter{spawn(t, exec.Command(program))}
}

func (d karpenter) hasEndedMachine() bool { return strings.Contains(d.stdout.String(), "\n") }

// endsMachine waits for the call to the cloud provider's Delete, and returns its time.
func (d karpenter) endsMachine(t *testing.T) time.Time {
	t.Helper()
	await(t, "Karpenter to end the machine", d.hasEndedMachine)
	first, _, _ := strings.Cut(d.stdout.String(), "\n")
	at, err := time.Parse(time.RFC3339Nano, first)
	must(t, err)
	return at
}

// critical puts a pod in the tier that Karpenter evicts only when all ordinary pods have gone, the guard's included.
func critical(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-cluster-critical" }

func TestKarpenterUnguardedGoesOnEarly(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		w := k.startWork(t)
		k.onNode1(t, "resolver", nil, critical, serving)
		resolving := k.sendTraffic(t, "resolver")
		d := k.startKarpenter(t)
		k.vanish(t, w.vanishing)

		k.kubectl(t, "delete", "node", node1, "--wait=false")
		d.endsMachine(t)
		equal(t, "the force-deleted process's running on", w.vanishing.running(), true)
		equal(t, "the Job's being cut off", w.job.asked(), true)
		t.Logf("lost %d of %d requests, and %d of %d to the critical pod", w.traffic.lost.Load(), w.traffic.sent.Load(), resolving.lost.Load(), resolving.sent.Load())
		equal(t, "the loss of requests", w.traffic.lost.Load() > 0, true)
	}, "NODES=2")
}

func TestKarpenterGuardedHurtsNobody(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		w := k.startWork(t)
		resolver := k.onNode1(t, "resolver", nil, critical, serving)
		resolving := k.sendTraffic(t, "resolver")
		r := k.startGuard(t, "gentle,hold")
		d := k.startKarpenter(t)
		k.vanish(t, w.vanishing)

		k.kubectl(t, "delete", "node", node1, "--wait=false")
		await(t, "the web pod to stop", w.web.gone)
		k.requireUntouched(t, w.job)
		w.finishJob()
		k.awaitRefusals(t, d, 2)
		k.requireUntouched(t, resolver)
		w.vanishing.release(t)
		ended := d.endsMachine(t)

		w.requireEndedBefore(t, ended)
		resolver.endedBefore(t, ended)
		k.requireUnhurt(t, w)
		t.Logf("lost %d of %d requests to the critical pod", resolving.lost.Load(), resolving.sent.Load())
		equal(t, "those lost", resolving.lost.Load(), 0)
		k.kubectl(t, "wait", "--for=delete", "--timeout="+patience.String(), target1)
		equal(t, "the harm", harmKinds(r.completes(t, node1, 1).verdict), "")
		k.awaitGuardPods(t, node1, 0)
	}, "NODES=2")
}

// Karpenter lets go of the guard's pod to reach the critical tier, so the guard must hold it a second time.
func TestKarpenterIsHeldForItsLastTier(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		last := k.startPod(t, "last", critical, held)
		r := k.startGuard(t, "hold")
		d := k.startKarpenter(t)

		k.kubectl(t, "delete", "node", node1, "--wait=false")
		k.forceDelete(t, last)
		k.awaitRefusals(t, d, 6)
		last.release(t)
		last.endedBefore(t, d.endsMachine(t))
		r.completes(t, node1, 1)
	})
}

// awaitRefusals waits until the guard has refused that many further evictions. Karpenter prints none, so the API server counts.
func (k cluster) awaitRefusals(t *testing.T, d karpenter, further int) {
	t.Helper()
	earlier := k.refusals(t)
	await(t, "Karpenter to be refused", func() bool { return d.hasEndedMachine() || k.refusals(t) >= earlier+further })
	if d.hasEndedMachine() {
		t.Fatal("Karpenter has ended the machine while a force-deleted process runs")
	}
}

var refusalCounter = regexp.MustCompile(`(?m)^apiserver_admission_webhook_rejection_count\{.*guard.allclear.io.*rejection_code="429".*\} (\d+)$`)

func (k cluster) refusals(t *testing.T) (count int) {
	t.Helper()
	metrics, err := k.api.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	must(t, err)
	if found := refusalCounter.FindSubmatch(metrics); found != nil {
		count, err = strconv.Atoi(string(found[1]))
		must(t, err)
	}
	return count
}
