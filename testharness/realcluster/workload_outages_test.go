//go:build realcluster

package realcluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// No kubelet or controller runs here: the test plays both.
func TestWorkloadWatchExpired(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		_, err := k.api.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node1},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}, metav1.CreateOptions{})
		must(t, err)
		link := newRelay(t, "127.0.0.1:443")
		relayed := k.kubeconfig(t, func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.Server = "https://" + link.address })
		interrupt := func(t *testing.T, meanwhile func()) {
			link.cut()
			position := k.revision(t)
			meanwhile()
			k.expireHistory(t, position)
			link.mend()
		}

		t.Run("a record that vanishes in the gap holds until the first deadline", func(t *testing.T) {
			pods := k.playScaledDown(t, "lost", 1)
			d := newTenant(t, relayed).wait(t, "replicationcontroller/lost", "--timeout", "15s")
			before := d.reports(t, string(pods[0].UID), "stopping")
			interrupt(t, func() { k.playKubelet(t, pods) })

			v := d.ends(t, exitTimedOut)
			requireSameDeadline(t, v, before)
			equal(t, "ended early", v.EndedAt.Before(v.Deadline), false)
			equal(t, "taken for stopped", v.workload(string(pods[0].UID)).Status == "stopped", false)
		})

		t.Run("more than a thousand pods", func(t *testing.T) {
			pods := k.playScaledDown(t, "many", 1100)
			early, unseen, late, last := pods[:400], pods[400:500], pods[500:1099], pods[1099:]
			d := newTenant(t, relayed).wait(t, "replicationcontroller/many", "--timeout", "10m")
			stopped := func(want int) verdict {
				return d.until(t, fmt.Sprint(want, " pods to have stopped"), func(v verdict) bool {
					count := 0
					for _, w := range v.Workloads {
						if w.Status == "stopped" {
							count++
						}
					}
					return len(v.Workloads) == len(pods) && count == want
				})
			}
			before := stopped(0)
			k.playKubelet(t, early)
			stopped(len(early))

			// These end in the gap. Their records stay, so the new list shows how.
			interrupt(t, func() {
				d.blockedBy(t, "StaleView")
				eachAtOnce(t, unseen, func(p *corev1.Pod) error { return k.reportExit(t, p) })
			})
			d.until(t, "the new list", func(v verdict) bool {
				return !slices.ContainsFunc(unseen, func(p *corev1.Pod) bool {
					return !strings.Contains(v.workload(string(p.UID)).Detail, "exited")
				})
			})
			k.playKubelet(t, unseen)
			k.playKubelet(t, late)
			stopped(len(pods) - 1)
			k.playKubelet(t, last)

			v := d.ends(t, exitComplete)
			equal(t, "the evidence", v.Evidence, "confirmed")
			equal(t, "the number of workloads", len(v.Workloads), len(pods))
			requireSameDeadline(t, v, before)
		})
	}, "NODES=0", "APISERVER_FLAGS=--watch-cache=false")
}

func requireSameDeadline(t *testing.T, v, before verdict) {
	t.Helper()
	equal(t, "the drain", v.ID, before.ID)
	if v.Deadline.IsZero() || !v.Deadline.Equal(before.Deadline) {
		t.Errorf("the deadline was %s and is now %s", before.Deadline, v.Deadline)
	}
}

// playScaledDown makes a replication controller at zero replicas, whose pods are all terminating.
func (k cluster) playScaledDown(t *testing.T, app string, count int) []*corev1.Pod {
	t.Helper()
	owner := k.createReplicationController(t, app, 0, nil)
	owner.Status.ObservedGeneration = owner.Generation
	_, err := k.api.CoreV1().ReplicationControllers(namespace).UpdateStatus(t.Context(), owner, metav1.UpdateOptions{})
	must(t, err)

	pods := make([]*corev1.Pod, count)
	for i := range pods {
		spec := template(app, func(p *corev1.PodTemplateSpec) {
			p.Name = fmt.Sprintf("%s-%d", app, i)
			p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ReplicationController"))}
			p.Spec.Containers, p.Spec.Volumes = []corev1.Container{{Name: "main", Image: "none"}}, nil
		})
		pods[i] = &corev1.Pod{ObjectMeta: spec.ObjectMeta, Spec: spec.Spec}
	}
	client := k.api.CoreV1().Pods(namespace)
	eachAtOnce(t, pods, func(p *corev1.Pod) error {
		created, err := client.Create(t.Context(), p, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		p.UID = created.UID
		return client.Delete(t.Context(), p.Name, metav1.DeleteOptions{})
	})
	return pods
}

func (k cluster) reportExit(t *testing.T, p *corev1.Pod) error {
	const exited = `{"status":{"phase":"Succeeded","containerStatuses":[{"name":"main","state":{"terminated":{"exitCode":0,"reason":"Completed"}}}]}}`
	_, err := k.api.CoreV1().Pods(namespace).Patch(t.Context(), p.Name, types.MergePatchType, []byte(exited), metav1.PatchOptions{}, "status")
	return err
}

// playKubelet ends pods as a kubelet does: it reports the exit, then releases the record.
func (k cluster) playKubelet(t *testing.T, pods []*corev1.Pod) {
	t.Helper()
	eachAtOnce(t, pods, func(p *corev1.Pod) error {
		if err := k.reportExit(t, p); err != nil {
			return err
		}
		return k.api.CoreV1().Pods(namespace).Delete(t.Context(), p.Name, *metav1.NewDeleteOptions(0))
	})
}

// eachAtOnce overlaps requests, so that etcd syncs many of them together.
func eachAtOnce(t *testing.T, pods []*corev1.Pod, request func(*corev1.Pod) error) {
	t.Helper()
	var workers sync.WaitGroup
	failures := make([]error, 16)
	for worker := range failures {
		workers.Go(func() {
			for i := worker; i < len(pods) && failures[worker] == nil; i += len(failures) {
				failures[worker] = request(pods[i])
			}
		})
	}
	workers.Wait()
	must(t, errors.Join(failures...))
}
