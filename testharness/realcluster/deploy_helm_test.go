//go:build realcluster

package realcluster

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	chartNamespace = "allclear"
	chartFolder    = repositoryRoot + "/deploy/helm/allclear"

	// chartImage has the layout of the Dockerfile's image, without the need for a Docker engine.
	chartImage = `tar -C "$RIG_BIN" -cf layer.tar allclear
jq -n --arg layer "sha256:$(sha256sum layer.tar | cut -d' ' -f1)" '{architecture: "amd64", os: "linux",
  rootfs: {type: "layers", diff_ids: [$layer]}, config: {Entrypoint: ["/allclear"], User: "65532:65532"}}' >config.json
echo '[{"Config":"config.json","RepoTags":["allclear:local"],"Layers":["layer.tar"]}]' >manifest.json
for socket in "$RIG_DIR"/node-*/containerd.sock; do
  tar -c manifest.json config.json layer.tar | ctr -a "$socket" -n k8s.io images import -
done`
)

func helmProgram() string {
	return filepath.Join(cmp.Or(os.Getenv("RIG_HOME"), "/opt/rig"), "helm/bin/helm")
}

// installChart installs into a namespace with the restricted security standard, and returns the ready replicas.
func (k cluster) installChart(t *testing.T, replicas int, values ...string) []corev1.Pod {
	t.Helper()
	succeeds(t, t.TempDir(), "sh", "-ec", chartImage)
	k.kubectl(t, "create", "namespace", chartNamespace)
	k.kubectl(t, "label", "namespace", chartNamespace, "pod-security.kubernetes.io/enforce=restricted")
	k.kubectl(t, "-n", chartNamespace, "create", "secret", "generic", "allclear", "--from-literal=users.yaml="+deployUsers,
		"--from-literal=user=allclear", "--from-literal=password="+deployPassword)
	t.Cleanup(func() {
		if t.Failed() {
			output, _ := exec.Command("sh", "-c", `kubectl -n "$0" get pods,events; tail -n 20 "$RIG_DIR"/node-*/logs/"$0"_*/*/*.log`, chartNamespace).CombinedOutput()
			t.Logf("%s", output)
		}
	})
	succeeds(t, "", helmProgram(), "install", "allclear", chartFolder, "-n", chartNamespace,
		"--set", strings.Join(append(values, "usersSecret=allclear"), ","))
	return k.awaitChartPods(t, replicas)
}

func (k cluster) awaitChartPods(t *testing.T, replicas int) (ready []corev1.Pod) {
	t.Helper()
	await(t, "the replicas to be ready", func() bool {
		list, err := k.api.CoreV1().Pods(chartNamespace).List(t.Context(), metav1.ListOptions{})
		must(t, err)
		ready = slices.DeleteFunc(list.Items, func(p corev1.Pod) bool {
			return p.DeletionTimestamp != nil || len(p.Status.ContainerStatuses) == 0 || !p.Status.ContainerStatuses[0].Ready
		})
		return len(ready) == replicas
	})
	return ready
}

func chartAllows(right ...string) bool {
	return exec.Command("kubectl", append([]string{"auth", "can-i", "--as=system:serviceaccount:allclear:allclear"}, right...)...).Run() == nil
}

func TestChartAnnouncesAKubectlDrain(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		succeeds(t, "", "kubectl", "apply", "-f", placeFile(t, rigPath("volume.yaml"), `
apiVersion: v1
kind: PersistentVolume
metadata: {name: log}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  local: {path: `+t.TempDir()+`}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [`+node2+`]}]}]}}
`))
		api := k.startPod(t, "api")
		replica := k.installChart(t, 1, "nodeConditions=true", "nodeList=true", "requireNodeCheck=true")[0]
		equal(t, "the right to watch pods", chartAllows("watch", "pods"), true)
		for _, right := range []string{"patch nodes", "create pods --subresource=eviction", "get nodes --subresource=proxy", "get secrets"} {
			equal(t, "the right to "+right, chartAllows(strings.Fields(right)...), false)
		}

		next := hearCompletions(t, "nats://"+replica.Status.PodIP+":4222")
		k.kubectl(t, "drain", node1, "--force")
		v := next()
		requireClear(t, v, "confirmed", api)
		equal(t, "nodeChecked", v.NodeChecked, true)
		k.kubectl(t, "wait", "--for=condition=AllclearDrained", "--timeout="+patience.String(), target1)

		// An upgrade that switches TLS on replaces the pod. The certificate names every address it may get.
		succeeds(t, rigPath(), "sh", "-ec", `openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=allclear -keyout tls.key -out tls.crt \
			-addext "subjectAltName=$(seq -s, -f IP:10.244.2.%g 254)"
			kubectl -n allclear create secret tls tls --cert tls.crt --key tls.key`)
		succeeds(t, "", helmProgram(), "upgrade", "allclear", chartFolder, "-n", chartNamespace, "--reuse-values", "--set", "tlsSecret=tls", "--wait")
		successor := operatorOf("tls://"+k.awaitChartPods(t, 1)[0].Status.PodIP+":4222", deployPassword)
		kept := successor.verdict(t, exitComplete, "status", v.ID, "--nats-ca", rigPath("tls.crt"))
		equal(t, "the drain that the volume kept", kept.ID, v.ID)
	}, "NODES=2", "KUBELET_AUTH=1")
}

func TestChartDrainsItsActingReplica(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		url := startOutsideNATS(t, "10.96.0.1:4222") // the address on which pods reach this network namespace
		next := hearCompletions(t, url)
		replicas := k.installChart(t, 2, "nats.urls={"+url+"}", "nats.loginSecret=allclear", "allowDrain=true", "nodeCheck=true")
		if replicas[0].Spec.NodeName == replicas[1].Spec.NodeName {
			t.Fatal("both replicas are on one node")
		}
		var acting corev1.Pod
		await(t, "a replica to act", func() bool {
			return slices.ContainsFunc(replicas, func(p corev1.Pod) bool {
				acting = p
				return reportsActing(t, p.Status.PodIP+":8080")
			})
		})
		api := k.startPod(t, "api", boundTo(acting.Spec.NodeName))

		v := operatorOf(url, deployPassword).drain(t, "node/"+acting.Spec.NodeName, "--force", "--delete-emptydir-data").ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		equal(t, "the status of the replica that acted", v.workload(string(acting.UID)).Status, "stopped")
		equal(t, "its being killed", v.workload(string(acting.UID)).Killed, false)
		equal(t, "nodeChecked", v.NodeChecked, true)
		equal(t, "the drain that was announced", next().ID, v.ID)
		k.awaitChartPods(t, 2)
	}, "NODES=2")
}
