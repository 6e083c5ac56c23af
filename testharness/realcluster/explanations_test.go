//go:build realcluster

package realcluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const denyEvictions = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  validations: [{expression: "false", message: there is a change freeze}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
`

func TestExplanations(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("a stop becomes overdue, and --replace forgets nothing", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			slow := k.playReadyPod(t, "slow", node, grace(1))
			first := a.drain(t, node, "--force")
			first.explains(t, "Stopping", "more than 5s past its grace period of 1s; its container main still runs")
			mentions(t, k.kubectl(t, "describe", "node", node), "AllclearDrain")
			k.kubectl(t, "delete", "pod", slow.name, "--force", "--grace-period=0")
			first.reports(t, slow.uid, "unverified")
			mentions(t, a.run(t, exitUsage, "drain", node, "--disable-eviction").stderr.String(), "runs without --disable-eviction", "--replace")
			out := a.run(t, exitTimedOut, "drain", node, "--disable-eviction", "--replace", "--timeout", outOfTime).stdout.String()
			mentions(t, out, "1 not proven stopped (shop/slow)", "while it was held by", "Unverified")
			equal(t, "whether an ended drain advises attest", strings.Contains(out, "allclear attest"), false)
			first.exits(t, exitCancelled)
		})
		t.Run("a budget's advice looks at its pods", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			k.playReadyPod(t, "db", node)
			k.playBudget(t, "db", "db", 0, 1, 1)
			k.kubectl(t, "patch", "pod", "db", "--subresource=status", "--type=merge", "-p", `{"status":{"conditions":[{"type":"Ready","status":"False"}],
				"containerStatuses":[{"name":"main","state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}}`)
			a.drain(t, node, "--force").explains(t, "DisruptionBudget", "crash loop (CrashLoopBackOff), in its container main; mend that, or set unhealthyPodEvictionPolicy")
		})
		t.Run("a dry run asks the server, with kubectl's flags", func(t *testing.T) {
			node, a, file := k.playOneNode(t), newAllclear(t), rigPath("freeze.yaml")
			api := k.playReadyPod(t, "api", node)
			args := []string{"drain", node, "--force", "--dry-run=server", "--skip-wait-for-delete-timeout=5", "--chunk-size", "10", "--request-timeout=5s", "-v=4"}
			mentions(t, a.run(t, 0, args...).stderr.String(), "--skip-wait-for-delete-timeout changes nothing")
			mentions(t, a.run(t, exitError, "check", node, "--token", "wrong").stderr.String(), "refused the credentials")
			must(t, os.WriteFile(file, []byte(denyEvictions), 0o644))
			k.kubectl(t, "apply", "-f", file)
			await(t, "the policy to be in force", func() bool {
				p := a.start(t, "check", node, "--force")
				await(t, "the check", p.exited)
				return p.cmd.ProcessState.ExitCode() == exitOpen
			})
			mentions(t, a.run(t, exitOpen, args...).stdout.String(), "there is a change freeze")
			equal(t, "a change", k.cordoned(t, node) || k.record(t, api).DeletionTimestamp != nil, false)
		})
	}, "NODES=0")
}

func TestAnotherKubeletsListProvesNothing(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("nor do the records, when a roll is resumed", func(t *testing.T) {
			a, hooks := newAllclear(t), newHookLog(t)
			args := []string{"drain", node1, node2, "--post-drain", hooks.writesName() + ";" + hooks.waits()}
			hooks.release(t, node1)
			p := a.start(t, args...)
			hooks.awaitLine(t, node2)
			p.signal(t, os.Interrupt)
			p.exits(t, exitDetached)
			equal(t, "metrics that went unread", a.verdict(t, exitComplete, "status", node1).Uncounted, false)
			hooks.release(t, node2)
			late := k.startPod(t, "late", held)
			k.kubectl(t, "delete", "pod", late.name, "--wait=false")
			k.forceDelete(t, late)
			mentions(t, a.run(t, exitError, args...).stderr.String(), node1+" has been reopened, or has workloads again")
			late.release(t)
			await(t, "the late pod to end", late.gone)
			a.run(t, exitComplete, "wait", node1)
			a.run(t, exitComplete, args...)
			k.kubectl(t, "uncordon", node1, node2)
		})
		worker := k.startPod(t, "worker", held)
		d := newAllclear(t).drain(t, target1, "--force")
		d.reports(t, worker.uid, "stopping")
		// The node's own kubelet would put its address back.
		other := k.node(t, node2).Status
		freeze(t, "kubelet-1")
		k.kubectl(t, "patch", "node", node1, "--subresource=status", "--type=merge", "-p",
			fmt.Sprintf(`{"status":{"addresses":[{"type":"InternalIP","address":%q}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`,
				other.Addresses[0].Address, other.DaemonEndpoints.KubeletEndpoint.Port))
		k.kubectl(t, "delete", "pod", worker.name, "--force", "--grace-period=0")
		d.explains(t, "Unverified", "leads to the kubelet of "+node2)
	}, "NODES=2")
}
