package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	guardedNodes = 100
	openAsks     = 5000
	// kubectlPace is its client's limit on requests, and kubectlRetry its pause after a refusal.
	kubectlPace  = 200 * time.Millisecond
	kubectlRetry = 5 * time.Second
)

var guardFlags = []string{"-n", guardNamespace, "--guard=gentle,hold", "--guard-url=https://127.0.0.1:9443"}

func measureGuard(ctx context.Context, results *table) error {
	if err := measureAnswers(ctx, results); err != nil {
		return err
	}
	return measureGuardedKubectl(ctx, results)
}

func measureAnswers(ctx context.Context, results *table) error {
	m, err := newModel(fleetNodes, podsPerWaveNode)
	if err != nil {
		return err
	}
	m.own = func(pod *corev1.Pod, p int) { giveToApp(pod, spreadApp(p)) }
	cluster := &guardedStandIn{standIn: &standIn{model: m}}
	if err := cluster.serve(ctx, "guard", cluster.routes()); err != nil {
		return err
	}
	s, err := startService(ctx, "guard", cluster.kubeconfig, guardFlags...)
	if err != nil {
		return err
	}
	defer s.stop()
	s.awaitQuiet(ctx)

	var open answers
	before := cluster.requests.Load()
	for i := range openAsks {
		pod := cluster.pod(i*podsPerWaveNode, podRecord{})
		if allowed, err := open.time(cluster, pod.Namespace, pod.Name); !allowed {
			return cmp.Or(err, errors.New("an eviction from an open node was refused"))
		}
	}
	requests := cluster.requests.Load() - before
	results.add(row{"The guard's answer for an open node, among 5,000", "p99 within 5 ms, with no request", fmt.Sprintf("%s, %d requests", &open, requests),
		"", percentile(open.took, 99) <= 5*time.Millisecond && requests == 0, fakeServer})

	var first, later answers
	var tools errgroup.Group
	w := cluster.nextWave(guardedNodes)
	for n := range guardedNodes {
		tools.Go(func() error { return drainLikeKubectl(cluster, n, &first, &later) })
		time.Sleep(kubectlRetry / guardedNodes)
	}
	if err := tools.Wait(); err != nil {
		return err
	}
	if _, _, err := w.outcomes(ctx, s.listener); err != nil {
		return err
	}
	const target = 50 * time.Millisecond
	results.add(row{"For a closed node, while 100 drain", "p99 within 50 ms", later.String(), "", percentile(later.took, 99) <= target, fakeServer})
	results.add(row{"The same, each node's first, which opens its drain", "p99 within 50 ms", first.String(), "", percentile(first.took, 99) <= target, fakeServer})
	memory, err := peakMemory(s.cmd)
	results.note("The same, peak memory", mebibytes(memory), "", fakeServer)
	return err
}

// answers collects how long the webhook takes.
type answers struct {
	mu   sync.Mutex
	took []time.Duration
}

func (a *answers) time(cluster *guardedStandIn, namespace, name string) (allowed bool, err error) {
	began := time.Now()
	allowed, err = cluster.ask(namespace, name)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.took = append(a.took, time.Since(began))
	return allowed, err
}

func (a *answers) String() string {
	return fmt.Sprintf("median %s, p99 %s", span(median(a.took)), span(percentile(a.took, 99)))
}

// drainLikeKubectl fails if the guard lets it go on while a pod of the node runs. Each takes two seconds to stop.
func drainLikeKubectl(cluster *guardedStandIn, n int, first, later *answers) error {
	evict := func(timing *answers, namespace, name string) error {
		for ; ; timing = later {
			if allowed, err := timing.time(cluster, namespace, name); allowed || err != nil {
				return err
			}
			time.Sleep(kubectlRetry)
		}
	}
	cluster.cordon(n)
	time.Sleep(kubectlPace)
	var evictions errgroup.Group
	evictions.Go(func() error {
		err := evict(first, guardNamespace, "allclear-guard."+nodeName(n))
		if err == nil && len(cluster.running(n)) > 0 {
			return fmt.Errorf("the guard let go of %s early", nodeName(n))
		}
		return err
	})
	for p := n * podsPerWaveNode; p < (n+1)*podsPerWaveNode; p++ {
		time.Sleep(kubectlPace)
		evictions.Go(func() error {
			pod := cluster.pod(p, podRecord{})
			err := evict(later, pod.Namespace, pod.Name)
			cluster.advance(p, podEvicted)
			time.Sleep(2 * time.Second)
			cluster.advance(p, podGone)
			return err
		})
	}
	return evictions.Wait()
}

func measureGuardedKubectl(ctx context.Context, results *table) error {
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: guardNamespace}}, metav1.CreateOptions{})
	if err := cmp.Or(err, serveElsewhere(ctx, client)); err != nil {
		return err
	}
	plain, err := drainFullNodes(ctx, client, "plain", 1, "kubectl", "drain", "--ignore-daemonsets")
	if err != nil {
		return err
	}
	s, err := startService(ctx, "guarded", os.Getenv("KUBECONFIG"), guardFlags...)
	if err != nil {
		return err
	}
	defer s.stop()
	guarded, err := drainFullNodes(ctx, client, "guarded", 1, "kubectl", "drain", "--ignore-daemonsets")
	if err != nil {
		return err
	}
	results.add(row{"A guarded `kubectl drain` of 110 pods", "at most one retry, 5 s, longer", span(guarded.whole),
		"unguarded " + span(plain.whole), guarded.whole <= plain.whole+kubectlRetry, realServer})
	return nil
}
