//go:build realcluster

package realcluster

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
)

func annotated(key, value string) podOption {
	return func(p *corev1.PodTemplateSpec) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, key, value) }
}

// serving has the pod answer HTTP, three seconds after its start.
func serving(p *corev1.PodTemplateSpec) {
	c := &p.Spec.Containers[0]
	c.Command[2] = "echo ok >/tmp/index.html; (sleep 3; exec httpd -f -p 8080 -h /tmp) &\n" + c.Command[2]
	c.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 20, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(8080)}}}
}

// sickening has the pod be ready, unless setSick says otherwise.
func sickening(p *corev1.PodTemplateSpec) {
	p.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 20, FailureThreshold: 1, ProbeHandler: corev1.ProbeHandler{
		Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "! grep -qs true /host/$LIFE.sick"}},
	}}
}

func (k cluster) setSick(t *testing.T, p pod, sick bool) {
	t.Helper()
	must(t, os.WriteFile(p.file("sick"), fmt.Append(nil, sick), 0o644))
	k.kubectl(t, "wait", "pod/"+p.name, "--timeout=1m", fmt.Sprint("--for=condition=Ready=", !sick))
}

// onNode1 runs a Deployment whose pods start on the first node, and may move to any.
func (k cluster) onNode1(t *testing.T, app string, edit func(*appsv1.DeploymentSpec), options ...podOption) pod {
	t.Helper()
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.DeploymentSpec{Selector: selector(app), Template: template(app, scheduled(options)...)},
	}
	if edit != nil {
		edit(&deployment.Spec)
	}
	k.kubectl(t, "cordon", node2)
	_, err := k.api.AppsV1().Deployments(namespace).Create(t.Context(), deployment, metav1.CreateOptions{})
	must(t, err)
	defer k.kubectl(t, "uncordon", node2)
	return k.awaitPod(t, app, node1)
}

// startJob runs one that succeeds once finish is called, and fails if it gets SIGTERM.
func (k cluster) startJob(t *testing.T, name string) (p pod, finish func()) {
	t.Helper()
	spec := template(name)
	spec.Spec.RestartPolicy = corev1.RestartPolicyNever
	spec.Spec.Containers[0].Command[2] = `f=/host/$LIFE; trap 'echo >$f.asked; exit 1' TERM; until [ -e $f.released ]; do echo >$f.alive; sleep 0.1; done`
	_, err := k.api.BatchV1().Jobs(namespace).Create(t.Context(),
		&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: spec, BackoffLimit: new(int32(0))}}, metav1.CreateOptions{})
	must(t, err)
	p = k.awaitPod(t, name, node1)
	return p, func() { p.release(t) }
}

// traffic is a client that follows a Service's EndpointSlices.
type traffic struct{ sent, lost atomic.Int64 }

func (k cluster) sendTraffic(t *testing.T, app string) *traffic {
	t.Helper()
	k.kubectl(t, "create", "service", "clusterip", app, "--tcp=8080")
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	answers := func(ctx context.Context) bool {
		list, err := k.api.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + app})
		for i := 0; err == nil && i < len(list.Items); i++ {
			for _, endpoint := range list.Items[i].Endpoints {
				if *endpoint.Conditions.Ready {
					response, err := client.Get("http://" + endpoint.Addresses[0] + ":8080/")
					return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
				}
			}
		}
		return false
	}
	await(t, app+" to answer", func() bool { return answers(t.Context()) })
	counts := &traffic{}
	go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
		if counts.sent.Add(1); !answers(ctx) {
			counts.lost.Add(1)
		}
	}, 100*time.Millisecond)
	return counts
}

// detached counts the pods that lack their ReplicaSet's label, and still run.
func (k cluster) detached(t *testing.T) (count int) {
	t.Helper()
	for _, p := range k.pods(t, "") {
		if p.Annotations["allclear.io/detached"] != "" && p.Labels["pod-template-hash"] == "" && p.DeletionTimestamp == nil {
			count++
		}
	}
	return count
}

func (k cluster) awaitOwned(t *testing.T, p pod) {
	t.Helper()
	await(t, p.name+" to be its ReplicaSet's only pod again", func() bool {
		record := k.record(t, p)
		return len(record.OwnerReferences) == 1 && record.OwnerReferences[0].Kind == "ReplicaSet" && record.Annotations["allclear.io/detached"] == "" && len(k.pods(t, "app="+record.Labels["app"])) == 1
	})
	k.requireUntouched(t, p)
}

// clear removes all that a subtest made, and reopens the nodes.
func (k cluster) clear(t *testing.T) {
	t.Helper()
	k.kubectl(t, "delete", "deployments,pdb,quota,hpa", "--all")
	k.run(t, "clean up", func(*testing.T) {})
	k.kubectl(t, "uncordon", node2)
}
