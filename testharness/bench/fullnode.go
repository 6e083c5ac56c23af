package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const fullNodePods = 110

type nodeDrain struct {
	whole, tail time.Duration
	reads       int
}

func measureFullNode(ctx context.Context, results *table) error {
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	ours, err := drainFullNodes(ctx, client, "allclear", 3, built("allclear"), "drain", "--data-dir", scratch("node"))
	if err != nil {
		return err
	}
	if err := serveElsewhere(ctx, client); err != nil {
		return err
	}
	gentle, err := drainFullNodes(ctx, client, "gentle", 3, built("allclear"), "drain", "--gentle", "--data-dir", scratch("node"))
	if err != nil {
		return err
	}
	library, err := drainFullNodes(ctx, client, "library", 3, built("bench"), libraryPeer)
	if err != nil {
		return err
	}
	kubectl, err := drainFullNodes(ctx, client, "kubectl", 1, "kubectl", "drain", "--ignore-daemonsets")
	if err != nil {
		return err
	}
	results.add(row{"110-pod node, whole command", "7× faster than kubectl", span(ours.whole),
		fmt.Sprintf("kubectl %s (%s)", span(kubectl.whole), times(kubectl.whole, ours.whole)), 7*ours.whole <= kubectl.whole, realServer})
	results.add(row{"The same", "ahead of the unthrottled library", span(ours.whole),
		"library " + span(library.whole), ours.whole < library.whole, realServer})
	results.add(row{"The same with `--gentle`, and nothing to wait for", "within 10% of that", span(gentle.whole),
		"without it " + span(ours.whole), 10*gentle.whole <= 11*ours.whole, realServer})
	results.add(row{"Last pod gone to exit", "1/20 of kubectl's", span(ours.tail),
		fmt.Sprintf("kubectl %s, library %s", span(kubectl.tail), span(library.tail)), 20*ours.tail <= kubectl.tail, realServer})
	results.add(row{"Pod reads", "1/20 of kubectl's", strconv.Itoa(ours.reads),
		fmt.Sprintf("kubectl %d, library %d", kubectl.reads, library.reads), 20*ours.reads <= kubectl.reads, realServer})
	return nil
}

// serveElsewhere gives the typical pod its Deployment, with a ready replica on a node that is not drained.
func serveElsewhere(ctx context.Context, client *kubernetes.Clientset) error {
	pod, err := typicalPod()
	if err != nil {
		return err
	}
	selector := &metav1.LabelSelector{MatchLabels: pod.Labels}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}
	deployment, err := client.AppsV1().Deployments(pod.Namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "checkout"}, Spec: appsv1.DeploymentSpec{Selector: selector, Template: template},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	owner := *metav1.NewControllerRef(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))
	_, err = client.AppsV1().ReplicaSets(pod.Namespace).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: pod.OwnerReferences[0].Name, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec:       appsv1.ReplicaSetSpec{Selector: selector, Template: template},
	}, metav1.CreateOptions{})
	if err == nil {
		_, err = newKubelet(ctx, client, "elsewhere", 1)
	}
	return err
}

// drainFullNodes runs a command on fresh nodes, and returns the median of each figure.
func drainFullNodes(ctx context.Context, client *kubernetes.Clientset, name string, rounds int, program string, args ...string) (nodeDrain, error) {
	var wholes, tails []time.Duration
	var reads []int
	for round := range rounds {
		d, err := drainFullNode(ctx, client, fmt.Sprintf("%s-%d", name, round), program, args)
		if err != nil {
			return d, err
		}
		wholes = append(wholes, d.whole)
		tails = append(tails, d.tail)
		reads = append(reads, d.reads)
	}
	slices.Sort(reads)
	return nodeDrain{median(wholes), median(tails), reads[len(reads)/2]}, nil
}

func drainFullNode(ctx context.Context, client *kubernetes.Clientset, node, program string, args []string) (nodeDrain, error) {
	k, err := newKubelet(ctx, client, node, fullNodePods)
	if err != nil {
		return nodeDrain{}, err
	}
	// The watch outlives this drain, because the server would count its end as the next one's read.
	err = k.endWhenAsked(ctx)
	time.Sleep(100 * time.Millisecond) // until the watch has begun
	before, countErr := podReads(ctx, client)
	if err := cmp.Or(err, countErr); err != nil {
		return nodeDrain{}, err
	}
	_, whole, err := timed(ctx, program, append(slices.Clone(args), node)...)
	exited := time.Now()
	if err != nil {
		return nodeDrain{}, err
	}
	gone, err := k.lastGone(ctx)
	time.Sleep(200 * time.Millisecond) // the server counts a watch once it has closed
	after, countErr := podReads(ctx, client)
	return nodeDrain{whole, exited.Sub(gone), after - before - int(k.endedWatches.Load())}, cmp.Or(err, countErr)
}

var podReadMetric = regexp.MustCompile(`(?m)^apiserver_request_total\{.*,resource="pods",.*subresource="",verb="(?:GET|LIST|WATCH)".*\} (\d+)$`)

// podReads is the API server's own count of gets, lists and watches of pods.
func podReads(ctx context.Context, client *kubernetes.Clientset) (total int, err error) {
	metrics, err := client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	for _, match := range podReadMetric.FindAllSubmatch(metrics, -1) {
		count, _ := strconv.Atoi(string(match[1])) // the pattern admits only digits
		total += count
	}
	return total, err
}
