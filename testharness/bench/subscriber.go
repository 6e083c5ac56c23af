package main

import (
	"context"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/events"
)

const subscriberDrains = 100

func measureSubscriber(ctx context.Context, results *table) error {
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	s, err := startService(ctx, "subscriber", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	defer s.stop()
	l := s.listener

	kubelets := make([]*kubelet, subscriberDrains)
	for i := range kubelets {
		kubelets[i], err = newKubelet(ctx, client, fmt.Sprint("single-", i), 1)
		if err != nil {
			return err
		}
		if err := cordonAndEvict(ctx, kubelets[i]); err != nil {
			return err
		}
	}
	for _, k := range kubelets {
		if _, err := l.await(ctx, events.Waiting, k.node); err != nil {
			return err
		}
	}
	time.Sleep(time.Second) // a pod takes at least this long to stop in the other sections too
	lags := make([]time.Duration, len(kubelets))
	for i, k := range kubelets {
		lags[i], err = lagBehindWatch(ctx, k, l)
		if err != nil {
			return err
		}
	}
	const peer = "a bare watch is zero"
	p50 := median(lags)
	p99 := percentile(lags, 99)
	results.add(row{"Last pod gone to a subscriber, median", "within 10 ms", span(p50), peer, p50 <= 10*time.Millisecond, realServer})
	results.add(row{"The same, p99", "within 50 ms", span(p99), peer, p99 <= 50*time.Millisecond, realServer})
	return nil
}

// cordonAndEvict starts a drain as another tool would.
func cordonAndEvict(ctx context.Context, k *kubelet) error {
	if err := k.watch(ctx, func(*corev1.Pod) {}); err != nil {
		return err
	}
	core := k.client.CoreV1()
	pod := k.pods[0]
	if _, err := core.Nodes().Patch(ctx, k.node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{}); err != nil {
		return err
	}
	return core.Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
}

func lagBehindWatch(ctx context.Context, k *kubelet, l *listener) (time.Duration, error) {
	if err := k.end(ctx, k.pods[0]); err != nil {
		return 0, err
	}
	gone, err := k.lastGone(ctx)
	if err != nil {
		return 0, err
	}
	outcome, err := l.await(ctx, events.Complete, k.node)
	if err == nil && !outcome.proves(1) {
		err = fmt.Errorf("a wrong verdict: %s", outcome.body)
	}
	return outcome.at.Sub(gone), err
}
