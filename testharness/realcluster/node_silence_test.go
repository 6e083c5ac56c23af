//go:build realcluster

package realcluster

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const quickToUnknown = "NODE_GRACE=25s"

func (k cluster) awaitUnknown(t *testing.T) {
	t.Helper()
	await(t, "the node to be unreachable", func() bool { return k.condition(t, node1, corev1.NodeReady) == corev1.ConditionUnknown })
}

func (k cluster) dropRecord(t *testing.T, p pod) {
	t.Helper()
	must(t, k.api.CoreV1().Pods(namespace).Delete(t.Context(), p.name, *metav1.NewDeleteOptions(0)))
}

// switchOff ends a process as a power cut would, on a node whose kubelet is frozen.
func (l life) switchOff(t *testing.T) {
	t.Helper()
	must(t, os.WriteFile(l.file("asked"), nil, 0o644))
	l.release(t)
	await(t, "the process to exit", l.gone)
}

func TestSilentNodeWithAnEmptyScope(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		k.applyShippedRoles(t)
		deaf := newAllclear(t, k.accountWithout(t, "get", "leases"))
		freeze(t, "kubelet-1")
		k.dropRecord(t, api)

		a := newAllclear(t)
		d := a.drain(t, target1)
		d.blockedBy(t, "NodeUnreachable")
		k.awaitUnknown(t)
		d.explains(t, "NodeUnreachable", "is unreachable")
		byReadiness := deaf.wait(t, target1)
		byReadiness.blockedBy(t, "NodeUnreachable")
		equal(t, "whether the process runs", api.running(), true)
		a.run(t, exitOpen, "check", target1)

		api.switchOff(t)
		a.run(t, 0, "attest", target1, "--reason", "powered off")
		v := d.ends(t, exitComplete)
		requireClear(t, v, "attested")
		a.record(t, "silent-node", v)

		again := a.drain(t, target1)
		again.blockedBy(t, "NodeUnreachable")
		k.kubectl(t, "taint", "node", node1, corev1.TaintNodeOutOfService+"=true:NoExecute")
		requireClear(t, again.ends(t, exitComplete), "attested")
		requireClear(t, byReadiness.ends(t, exitComplete), "attested")
	}, quickToUnknown)
}

func TestSilentNodeComesBack(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		k.kubectl(t, "delete", "pod", api.name, "--wait=false")
		await(t, "api to get SIGTERM", api.asked)
		freeze(t, "kubelet-1")
		k.dropRecord(t, api)

		d := newAllclear(t).drain(t, target1)
		d.blockedBy(t, "NodeUnreachable")
		thaw(t, "kubelet-1")
		d.reports(t, api.uid, "stopping")
		api.release(t)
		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		equal(t, "how it was heard", v.Heard, "list")
	})
}

func TestRetriesForgetNothing(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		k.applyShippedRoles(t)
		a := newAllclear(t, k.account(t, "operator", "allclear"))
		first := a.drain(t, target1, "--force")
		await(t, "api to get SIGTERM", api.asked)
		first.reports(t, api.uid, "stopping")
		a.run(t, 0, "cancel", target1)
		first.ends(t, exitCancelled)
		k.dropRecord(t, api)

		// The node renews its lease, so only the first drain's log holds this one.
		second := a.drain(t, target1)
		second.until(t, "the node to be heard, and api to be unverified", func(v verdict) bool {
			return v.Heard == "lease" && v.workload(api.uid).Status == "unverified"
		})
		freeze(t, "kubelet-1")
		second.blockedBy(t, "NodeUnreachable")
		api.switchOff(t)
		a.run(t, 0, "attest", target1, "--reason", "powered off")
		requireClear(t, second.ends(t, exitComplete), "attested", api)

		third := a.drain(t, target1)
		third.reports(t, api.uid, "unverified")
		thaw(t, "kubelet-1")
		third.until(t, "the node to be back", func(v verdict) bool { return v.Heard == "lease" && v.blocker("Unverified").Reason != "" })
		freeze(t, "kubelet-1") // so that it does not put the real boot ID back
		k.playBoot(t, node1, "the next boot", corev1.ConditionTrue)
		requireClear(t, third.ends(t, exitComplete), "confirmed", api)
	}, quickToUnknown)
}

func TestWaysToHearANode(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		k.run(t, "a retry sees a pod end in order, with no right to the kubelet", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			a := newAllclear(t, k.account(t, "operator", "allclear"))
			first := a.drain(t, target1, "--force")
			first.reports(t, api.uid, "stopping")
			a.run(t, 0, "cancel", target1)
			first.ends(t, exitCancelled)
			api.release(t)
			await(t, "its record to go", func() bool { return k.record(t, api) == nil })

			v := a.drain(t, target1).ends(t, exitComplete)
			requireClear(t, v, "confirmed", api)
			equal(t, "how it was heard", v.Heard, "lease")
			mentions(t, a.run(t, exitError, "drain", target1, "--require-node-check").stderr.String(), "nodes/pods", "nodes/proxy")
		})

		k.run(t, "no right to hear it at all", func(t *testing.T) {
			d := newAllclear(t, k.accountWithout(t, "get", "leases")).drain(t, target1)
			equal(t, "how it was heard", d.ends(t, exitComplete).Heard, "readiness")
			mentions(t, d.stderr.String(), "readiness alone")
		})

		k.run(t, "pods that never ran well end by the kubelet's word", func(t *testing.T) {
			crashing := k.createPod(t, "crashing", func(p *corev1.PodTemplateSpec) { p.Spec.Containers[0].Command = []string{"false"} })
			imageless := k.createPod(t, "imageless", func(p *corev1.PodTemplateSpec) {
				p.Spec.Containers[0].Image, p.Spec.Containers[0].ImagePullPolicy = "rig.test/missing:1", corev1.PullNever
			})
			await(t, "both to be stuck", func() bool {
				first, second := k.record(t, crashing).Status.ContainerStatuses, k.record(t, imageless).Status.ContainerStatuses
				return len(first) > 0 && first[0].RestartCount > 0 && len(second) > 0
			})
			v := newAllclear(t, k.account(t, "plain", "allclear")).drain(t, target1, "--force").ends(t, exitComplete)
			requireClear(t, v, "confirmed", crashing, imageless)
		})

		t.Run("a kubelet whose runtime hangs", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			freeze(t, "containerd-1")
			k.dropRecord(t, api)
			d := newAllclear(t).drain(t, target1)
			d.until(t, "the runtime or the pod to hold it", func(v verdict) bool { return v.blocker("Unverified").Reason != "" })
			thaw(t, "containerd-1")
			d.reports(t, api.uid, "stopping")
			api.release(t)
			requireClear(t, d.ends(t, exitComplete), "confirmed", api)
		})
	})
}

func TestKubeletListOverrulesTheRecord(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.run(t, "a record that says stopped", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			d := newAllclear(t).drain(t, target1, "--force")
			await(t, "api to get SIGTERM", api.asked)
			k.playExit(t, api)
			d.explains(t, "Stopping", "has it as stopped or gone")
			api.release(t)
			requireClear(t, d.ends(t, exitComplete), "confirmed", api)
		})

		t.Run("a static pod with a UID of its own", func(t *testing.T) {
			const uid = "5747c000-0000-4000-8000-000000000000"
			spec := template("static", boundTo(""))
			manifest, err := json.Marshal(corev1.Pod{
				TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Spec: spec.Spec,
				ObjectMeta: metav1.ObjectMeta{Name: "static", Namespace: "no-such-namespace", UID: uid}, // so it gets no mirror pod
			})
			must(t, err)
			must(t, os.WriteFile(rigPath("node-1", "manifests", "static.json"), manifest, 0o644))
			await(t, "the static pod to start", life(node1+"_"+uid+"_main").started)
			equal(t, "nodeChecked", newAllclear(t).drain(t, target1).ends(t, exitComplete).NodeChecked, true)
		})
	})
}

func TestKubeletAskedDirectly(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		unverifying := k.account(t, "operator", "allclear-node-list", "allclear")
		token := strings.TrimSpace(k.kubectl(t, "create", "token", "operator"))
		verifying := k.kubeconfig(t, func(c *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
			c.InsecureSkipTLSVerify, c.CertificateAuthority, c.TLSServerName, user.Token = false, rigPath("ca.crt"), "kubernetes", token
		})
		kubelet := func(path string) string {
			status, err := exec.Command("curl", "-so", os.DevNull, "-w", "%{http_code}", "--cacert", rigPath("ca.crt"),
				"-H", "Authorization: Bearer "+token, "https://10.244.1.1:10250"+path).Output()
			must(t, err)
			return string(status)
		}
		equal(t, "the answer to an exec", kubelet("/exec/shop/api/main"), "403")

		api := k.startPod(t, "api", held)
		k.kubectl(t, "delete", "pod", api.name, "--wait=false")
		k.forceDelete(t, api)

		blind := newAllclear(t, unverifying).drain(t, target1, "--require-node-check")
		blind.explains(t, "Unverified", "certificate")

		d := newAllclear(t, verifying).drain(t, target1, "--require-node-check")
		d.reports(t, api.uid, "stopping")
		api.release(t)
		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		equal(t, "nodeChecked", v.NodeChecked, true)
		equal(t, "whether the drain without the list has ended", blind.exited(), false)
	}, "KUBELET_AUTH=1")
}

// The kubelet's list leaves such a pod out, and the kubelet still starts it.
func TestPodThatIsDeletedWhileItsSandboxIsMade(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		must(t, os.WriteFile(rigPath("hold-sandboxes"), nil, 0o644))
		api := k.createPod(t, "api")
		await(t, "its sandbox to be begun", func() bool { _, err := os.Stat(rigPath("sandbox-held")); return err == nil })
		witness := newAllclear(t).wait(t, "pod/api", "-n", namespace)
		witness.user.flags = append(witness.user.flags, "-n", namespace)
		witness.reports(t, api.uid, "running")
		k.dropRecord(t, api)

		d := newAllclear(t).drain(t, target1)
		d.explains(t, "Unverified", "records are gone")
		witness.explains(t, "Unverified", "may still be starting")
		must(t, os.Remove(rigPath("hold-sandboxes")))
		requireClear(t, d.ends(t, exitComplete), "confirmed")
		witness.exits(t, exitComplete)
	})
}

func TestWhatOthersSawCounts(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		listless := k.account(t, "operator", "allclear")

		t.Run("another target's drain", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t, listless)
			a.flags = append(a.flags, "-n", namespace)
			api := k.playReadyPod(t, "api", node)
			first := a.drain(t, "pod/api")
			first.reports(t, api.uid, "stopping")
			k.dropRecord(t, api)
			first.blockedBy(t, "Unverified")
			a.run(t, 0, "cancel", "pod/api")
			a.drain(t, node).reports(t, api.uid, "unverified")
		})

		t.Run("a service on the same data folder", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t, listless)
			db := k.playReadyPod(t, "db", node)
			a.serve(t)
			k.kubectl(t, "cordon", node)
			k.dropRecord(t, db)
			a.drain(t, node).reports(t, db.uid, "unverified")
		})
	}, "NODES=0")
}
