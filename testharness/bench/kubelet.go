package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
)

// kubeletAddress is on the sealed namespace's loopback device. The API server will not proxy to 127.0.0.1.
const kubeletAddress = "10.96.0.1"

// nodeLabel lets a budget select the pods of one node.
const nodeLabel = "bench.example.test/node"

// kubelet plays one node's kubelet against the real API server. Its watch is also the bare watch
// that says when a pod has gone.
type kubelet struct {
	client *kubernetes.Clientset
	node   string
	pods   []*corev1.Pod

	mu      sync.Mutex
	running map[types.UID]bool
	// gone gets the time at which the last pod's record went.
	gone chan time.Time
	// endedWatches are in the server's count of pod reads, and are not the drain's.
	endedWatches atomic.Int64
}

// newKubelet makes a node with running pods, and serves its list of them until the context ends.
func newKubelet(ctx context.Context, client *kubernetes.Clientset, name string, count int) (*kubelet, error) {
	k := &kubelet{client: client, node: name, pods: make([]*corev1.Pod, count), running: map[types.UID]bool{}, gone: make(chan time.Time, 1)}
	template, err := typicalPod()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", kubeletAddress+":0")
	if err != nil {
		return nil, err
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: k}}
	server.StartTLS()
	context.AfterFunc(ctx, server.Close)

	node := readyNode(name)
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: kubeletAddress}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(listener.Addr().(*net.TCPAddr).Port)
	if _, err := client.CoreV1().Nodes().Create(ctx, &node, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error {
			pod := template.DeepCopy()
			pod.Name = fmt.Sprintf("%s-%d", name, i)
			pod.Spec.NodeName = ""
			pod.ManagedFields = nil
			pod.Labels[nodeLabel] = name
			pod, err := client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
			if err == nil { // as the scheduler does: a pod that is made with its node's name may come back
				binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: name}}
				err = client.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{})
			}
			if err != nil {
				return err
			}
			k.mu.Lock()
			k.pods[i] = pod
			k.running[pod.UID] = true
			k.mu.Unlock()
			return k.report(ctx, pod, template.Status)
		})
	}
	return k, group.Wait()
}

func (k *kubelet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/metrics" {
		writeMetrics(w, k.node)
	} else {
		writeRunningPods(w, k.stillRunning())
	}
}

func (k *kubelet) stillRunning() []types.UID {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Keys(k.running))
}

func (k *kubelet) report(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	patch, err := json.Marshal(map[string]corev1.PodStatus{"status": status})
	if err == nil {
		_, err = k.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// end reports a pod's exit, then releases its record.
func (k *kubelet) end(ctx context.Context, pod *corev1.Pod) error {
	k.mu.Lock()
	delete(k.running, pod.UID)
	k.mu.Unlock()
	if err := k.report(ctx, pod, corev1.PodStatus{Phase: corev1.PodSucceeded, ContainerStatuses: exitedContainers()}); err != nil {
		return err
	}
	return k.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
}

// watch calls asked once for each pod that is asked to stop. The server ends a watch that falls
// behind on a busy machine, so it resumes.
func (k *kubelet) watch(ctx context.Context, asked func(*corev1.Pod)) error {
	pods := k.client.CoreV1().Pods("")
	options := metav1.ListOptions{FieldSelector: "spec.nodeName=" + k.node}
	list, err := pods.List(ctx, options)
	if err != nil {
		return err
	}
	options.ResourceVersion = list.ResourceVersion
	go func() {
		for left, seen := len(k.pods), map[types.UID]bool{}; ctx.Err() == nil; k.endedWatches.Add(1) {
			watcher, err := pods.Watch(ctx, options)
			if err != nil {
				complain(ctx, err)
				return
			}
			for event := range watcher.ResultChan() {
				pod, ok := event.Object.(*corev1.Pod)
				if !ok {
					complain(ctx, apierrors.FromObject(event.Object))
					return
				}
				options.ResourceVersion = pod.ResourceVersion
				if pod.DeletionTimestamp != nil && !seen[pod.UID] {
					seen[pod.UID] = true
					asked(pod)
				}
				if event.Type == watch.Deleted {
					left--
					if left == 0 {
						k.gone <- time.Now()
					}
				}
			}
		}
	}()
	return nil
}

func complain(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
}

// endWhenAsked stops the pods at even steps from 1 to 2 s after their evictions, in a fixed mixed order.
func (k *kubelet) endWhenAsked(ctx context.Context) error {
	const stride = 37 // shares no factor with a full node's count
	turn := 0
	return k.watch(ctx, func(pod *corev1.Pod) {
		turn = (turn + stride) % len(k.pods)
		time.AfterFunc(time.Second+time.Second*time.Duration(turn)/time.Duration(len(k.pods)), func() {
			complain(ctx, k.end(ctx, pod))
		})
	})
}

func (k *kubelet) lastGone(ctx context.Context) (time.Time, error) {
	select {
	case at := <-k.gone:
		return at, nil
	case <-ctx.Done():
		return time.Time{}, fmt.Errorf("pods remain on %s: %w", k.node, ctx.Err())
	}
}
