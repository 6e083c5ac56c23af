//go:build realcluster

package realcluster

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// callEndpoints has the API server call a Service's pods, since no kube-proxy runs here.
const callEndpoints = "APISERVER_FLAGS=--enable-aggregator-routing=true"

func TestChartGuardsTheDrainOfItsOwnNode(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		url := startOutsideNATS(t, "10.96.0.1:4222")
		next := hearCompletions(t, url)
		w := k.startWork(t)

		// The replica that starts alone is the one that acts, and it is on the node to be drained.
		k.kubectl(t, "cordon", node2)
		const fairShare = "resources.requests.cpu=900m" // a replica that is starved for 5 s fails open
		acting := k.installChart(t, 1, fairShare, "nats.urls={"+url+"}", "nats.loginSecret=allclear", "guard.enabled=true", "nodeList=true", "replicas=1")[0]
		k.kubectl(t, "uncordon", node2)
		await(t, "the replica to act", func() bool { return reportsActing(t, acting.Status.PodIP+":8080") })
		for _, right := range []string{
			"patch nodes", "patch deployments", "create pods --subresource=eviction", "create pods", "delete pods", "get nodes --subresource=proxy",
			"create validatingwebhookconfigurations", "update validatingwebhookconfigurations/another",
		} {
			equal(t, "the right to "+right, chartAllows(strings.Fields(right)...), false)
		}

		before := k.webhooks(t)[0].Webhooks[0].ClientConfig
		succeeds(t, "", helmProgram(), "upgrade", "allclear", chartFolder, "-n", chartNamespace, "--reuse-values", "--set", "replicas=2")
		k.awaitChartPods(t, 2)
		after := k.webhooks(t)[0].Webhooks[0].ClientConfig
		equal(t, "the path after an upgrade", *after.Service.Path, *before.Service.Path)
		equal(t, "the first replica's being trusted", bytes.Contains(after.CABundle, before.CABundle), true)

		// This pod goes after the replica, so another replica must hold the drain for it.
		k.kubectl(t, "annotate", "pod", w.vanishing.name, "allclear.io/drain-order=2000000")
		d := startKubectl(t, "--force", "--delete-emptydir-data")
		d.isTold(t, "left to finish")
		await(t, "the web pod to stop", w.web.gone)
		d.isTold(t, acting.Name+": has order 1000000")
		k.requireUntouched(t, w.job, w.vanishing)
		w.finishJob()
		await(t, "the replica to leave", func() bool { return !k.chartHas(t, acting.Name) })
		k.forceDelete(t, w.vanishing)
		d.isTold(t, "its record is gone")
		w.vanishing.release(t)
		d.goesOnAfter(t, w.web, w.job, w.vanishing)
		k.requireUnhurt(t, w)
		v := next()
		for v.Target.Name != node1 { // the other node was cordoned for a while
			v = next()
		}
		equal(t, "the status of the replica that acted", v.workload(string(acting.UID)).Status, "stopped")
		equal(t, "the harm", harmKinds(v), "")

		equal(t, "the open node's having a guard pod", k.chartHas(t, "allclear-guard."+node2), true)
		succeeds(t, "", helmProgram(), "uninstall", "allclear", "-n", chartNamespace)
		equal(t, "the webhook configurations", len(k.webhooks(t)), 0)
		await(t, "the namespace to be empty", func() bool { return len(k.chartPods(t)) == 0 })
	}, "NODES=2", "KUBELET_AUTH=1", callEndpoints, alone)
}

func (k cluster) webhooks(t *testing.T) []registrationv1.ValidatingWebhookConfiguration {
	t.Helper()
	list, err := k.api.AdmissionregistrationV1().ValidatingWebhookConfigurations().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	return list.Items
}

func (k cluster) chartPods(t *testing.T) []corev1.Pod {
	t.Helper()
	list, err := k.api.CoreV1().Pods(chartNamespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	return list.Items
}

func (k cluster) chartHas(t *testing.T, name string) bool {
	t.Helper()
	return slices.ContainsFunc(k.chartPods(t), func(p corev1.Pod) bool { return p.Name == name })
}
