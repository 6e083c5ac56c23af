package kubemodel

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

const (
	leaseInterval = time.Second
	// collectorLag stands for the garbage collector's period.
	collectorLag = 6 * time.Second
	// runtimeCacheAge is how long the kubelet reuses its list of running pods.
	runtimeCacheAge = 3 * time.Second
)

type kubelet struct {
	*model.Machine
	renewedAt, cachedAt time.Time
	cache               []byte
}

func (c *Cluster) syncNode(k *kubelet) {
	node := c.node(k.Name)
	ready := corev1.ConditionTrue
	boot := node.Status.NodeInfo.BootID
	if k.Unreachable {
		ready = corev1.ConditionUnknown
	}
	if k.Responsive() && time.Since(k.renewedAt) >= leaseInterval || k.Responsive() && k.renewedAt.Before(k.BootedAt) {
		k.renewedAt = time.Now()
		boot = strconv.FormatInt(k.BootedAt.UnixNano(), 36)
		update(&c.storage, leases, get[*coordinationv1.Lease](&c.storage, leases, corev1.NamespaceNodeLease, k.Name),
			func(lease *coordinationv1.Lease) { lease.Spec.RenewTime = new(metav1.NowMicro()) })
	}
	var shown corev1.NodeCondition
	others := make([]corev1.NodeCondition, 0, len(node.Status.Conditions))
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			shown = condition
		} else {
			others = append(others, condition)
		}
	}
	room := int64(110)
	if k.Name == model.Spare && c.Full {
		room = 0
	}
	sameRoom := len(node.Status.Allocatable) > 0 && node.Status.Allocatable.Pods().Value() == room
	if shown.Status == ready && boot == node.Status.NodeInfo.BootID && sameRoom {
		return
	}
	shown.Type = corev1.NodeReady
	shown.Status = ready
	if k.Responsive() {
		shown.LastHeartbeatTime = now()
	}
	update(&c.storage, Nodes, node, func(node *corev1.Node) {
		node.Status.Conditions = append(others, shown)
		node.Status.NodeInfo.BootID = boot
		node.Status.Allocatable = countOf(room)
	})
}

// syncPod is the kubelet's work on one pod, or the garbage collector's on a node that is out of service.
func (c *Cluster) syncPod(p *pod) {
	if p.Node == "" {
		return
	}
	m := c.Machines[p.Node]
	record := c.record(p)
	asked := !p.AskedAt.IsZero()
	edit := func(edit func(*corev1.Pod)) { update(&c.storage, Pods, record, edit) }
	switch {
	case record != nil && !p.reported && !p.Daemon && record.Status.Phase != corev1.PodFailed && time.Since(p.madeAt) > collectorLag && c.fenced(m):
		edit(func(pod *corev1.Pod) {
			pod.Status.Phase = corev1.PodFailed
			setCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue, "DeletionByPodGC")
		})
		c.deletePod(p, 0, false)
	case !m.Responsive() || m.RuntimeHung:
	case asked && p.Alive():
		p.Terminate(p.app.StopsIn, p.Grace)
	case record == nil:
	case asked && !p.reported:
		p.reported = true
		edit(p.reportEnd)
	case asked:
		c.deletePod(p, 0, false)
	case p.finished:
	case p.app.Broken && len(record.Status.ContainerStatuses) == 0:
		edit(func(pod *corev1.Pod) {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}}
		})
	case p.app.Broken:
	case p.Alive() && p.app.RunsFor > 0 && time.Since(p.StartedAt) >= p.app.RunsFor:
		p.finished = true
		p.ready = false
		p.EndedAt = time.Now()
		edit(p.reportEnd)
	case !p.Alive():
		c.mount(p)
		p.Start()
		edit(func(pod *corev1.Pod) {
			pod.Status.Phase = corev1.PodRunning
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now()}}}}
		})
	case !p.ready && time.Since(p.StartedAt) >= p.app.ReadyIn:
		p.ready = true
		edit(func(pod *corev1.Pod) { setCondition(pod, corev1.PodReady, corev1.ConditionTrue, "") })
	}
}

func (p *pod) reportEnd(pod *corev1.Pod) {
	end := &corev1.ContainerStateTerminated{ContainerID: "containerd://" + p.ID, FinishedAt: metav1.NewTime(p.EndedAt).Rfc3339Copy()}
	phase := corev1.PodSucceeded
	reason := "PodCompleted"
	if p.StartedAt.IsZero() {
		end = &corev1.ContainerStateTerminated{Reason: "ContainerStatusUnknown"}
	}
	if p.Killed || p.StartedAt.IsZero() {
		phase = corev1.PodFailed
		reason = "PodFailed"
		end.ExitCode = 137
	}
	pod.Status.Phase = phase
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Terminated: end}}}
	setCondition(pod, corev1.PodReady, corev1.ConditionFalse, reason)
	setCondition(pod, corev1.ContainersReady, corev1.ConditionFalse, reason)
}

// serveKubelet is nodes/proxy. A kubelet that is frozen or off leaves the request hanging.
func (c *Cluster) serveKubelet(w http.ResponseWriter, call call) error {
	body, err := c.askKubelet(call)
	if err == nil && body == nil {
		<-call.Context().Done()
		return call.Context().Err()
	}
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}
	return err
}

func (c *Cluster) askKubelet(call call) ([]byte, error) {
	defer c.Locked()()
	for _, k := range c.kubelets {
		switch {
		case k.Name != call.name:
		case !k.Responsive():
			return nil, nil
		case call.rest == Pods: // the kubelet's own memory, which drops a pod with its record
			return c.podList(k, func(p *pod) bool { return p.WrittenOffAt.IsZero() }), nil
		case call.rest == "metrics":
			return fmt.Appendf(nil, "kubelet_node_name{node=%q} 1\n", k.Name), nil
		case call.rest != "runningpods":
		case time.Since(k.cachedAt) < runtimeCacheAge && k.cachedAt.After(k.BootedAt):
			k.ListedAt = time.Now()
			return k.cache, nil
		case k.RuntimeHung:
			return nil, apierrors.NewInternalError(errors.New("the container runtime does not answer"))
		default:
			k.cache = c.podList(k, func(p *pod) bool { return p.Alive() })
			k.cachedAt = time.Now()
			k.ListedAt = time.Now()
			return k.cache, nil
		}
	}
	return nil, apierrors.NewNotFound(call.groupResource(), call.name)
}

func (c *Cluster) podList(k *kubelet, listed func(*pod) bool) []byte {
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
	for _, p := range c.pods {
		if p.Node == k.Name && listed(p) {
			list.Items = append(list.Items, corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: p.name, UID: types.UID(p.ID)},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}},
			})
		}
	}
	for _, pod := range c.guardRecords() {
		if pod.Spec.NodeName == k.Name && pod.Status.Phase == corev1.PodRunning {
			list.Items = append(list.Items, corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "guard"}}},
			})
		}
	}
	data, err := json.Marshal(list)
	must(err)
	return data
}
