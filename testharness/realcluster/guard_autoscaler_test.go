//go:build realcluster

package realcluster

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// These are the cluster autoscaler's defaults, except that it waits 10 s to retry.
const (
	autoscalerTaint     = "ToBeDeletedByClusterAutoscaler=1:NoSchedule"
	autoscalerDelay     = 5 * time.Second
	autoscalerRetry     = 2 * time.Second
	autoscalerGivesUpIn = 2 * time.Minute
)

// autoscaler is a model of the cluster autoscaler's scale-down, and has none of its code. After closing the node it
// pauses, lists once, skips finished pods, retries any error, and waits for the records to go.
type autoscaler struct {
	cluster
	// held counts the refusals for a pod of the guard's.
	held atomic.Int64

	done    atomic.Bool
	endedAt time.Time
	err     error
}

func (k cluster) startAutoscaler(t *testing.T) *autoscaler {
	t.Helper()
	k.kubectl(t, "taint", "node", node1, autoscalerTaint)
	k.kubectl(t, "cordon", node1)
	d := &autoscaler{cluster: k}
	time.AfterFunc(autoscalerDelay, func() {
		d.err = d.evictAll(t.Context())
		d.endedAt = time.Now()
		d.done.Store(true)
	})
	return d
}

func (d *autoscaler) evictAll(ctx context.Context) error {
	list, err := d.api.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node1})
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, p := range list.Items {
		if p.Status.Phase != corev1.PodSucceeded && p.Status.Phase != corev1.PodFailed {
			group.Go(func() error { return d.evictAndAwait(ctx, p) })
		}
	}
	return group.Wait()
}

func (d *autoscaler) evictAndAwait(ctx context.Context, p corev1.Pod) error {
	client := d.api.CoreV1().Pods(p.Namespace)
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name}}
	err := wait.PollUntilContextTimeout(ctx, autoscalerRetry, autoscalerGivesUpIn, true, func(ctx context.Context) (bool, error) {
		err := client.EvictV1(ctx, eviction)
		if err != nil && p.Namespace == guardNamespace {
			d.held.Add(1)
		}
		return err == nil || apierrors.IsNotFound(err), nil
	})
	isDaemon := p.Annotations["cluster-autoscaler.kubernetes.io/daemonset-pod"] == "true"
	if err != nil || isDaemon {
		return err
	}
	return wait.PollUntilContextCancel(ctx, autoscalerRetry, true, func(ctx context.Context) (bool, error) {
		_, err := client.Get(ctx, p.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err), nil
	})
}

func TestGuardedModelOfTheAutoscalerHurtsNobody(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		w := k.startWork(t)
		r := k.startGuard(t, "gentle,hold")
		k.vanish(t, w.vanishing)

		d := k.startAutoscaler(t)
		await(t, "the web pod to stop", w.web.gone)
		k.requireUntouched(t, w.job)
		w.finishJob()
		await(t, "the Job's record to go", func() bool { return k.record(t, w.job) == nil })
		earlier := d.held.Load()
		await(t, "the autoscaler to be held", func() bool { return d.held.Load() > earlier+2 || d.done.Load() })
		w.vanishing.release(t)
		await(t, "the autoscaler to go on", d.done.Load)
		must(t, d.err)

		w.requireEndedBefore(t, d.endedAt)
		k.requireUnhurt(t, w)
		equal(t, "the harm", harmKinds(r.completes(t, node1, 1).verdict), "")
	}, "NODES=2")
}
