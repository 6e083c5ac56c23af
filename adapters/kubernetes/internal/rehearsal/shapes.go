package rehearsal

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
)

// shapes lets pods that are alike share one, by its encoding.
type shapes map[string]*corev1.Pod

// peerOf returns the pod in a form that keeps nothing of the list that it came in.
func (s shapes) peerOf(pod *corev1.Pod) (*pods.Peer, error) {
	slimmed := slim(pod)
	key, err := slimmed.Marshal()
	if err != nil {
		return nil, err
	}
	shape := s[string(key)]
	if shape == nil {
		shape = slimmed.DeepCopy()
		s[string(key)] = shape
	}
	return &pods.Peer{UID: string(pod.UID), Name: pod.Name, Node: pod.Spec.NodeName, Shape: shape}, nil
}

var keptAnnotations = []string{
	events.MarkDrain, events.MarkOrder, events.MarkKarpenter, events.MarkAutoscaler, pods.DetachedAnnotation, corev1.MirrorPodAnnotationKey,
}

// slim keeps what the scheduler's model and a drain's rules read.
func slim(pod *corev1.Pod) *corev1.Pod {
	meta := metav1.ObjectMeta{
		Namespace:       pod.Namespace,
		GenerateName:    pod.GenerateName,
		Labels:          pod.Labels,
		Annotations:     maps.Clone(pod.Annotations),
		OwnerReferences: pod.OwnerReferences,
		ManagedFields:   pods.SlimManagers(pod),
	}
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool { return !slices.Contains(keptAnnotations, key) })
	return &corev1.Pod{ObjectMeta: meta, Spec: slimSpec(pod.Spec), Status: slimStatus(pod)}
}

func slimSpec(spec corev1.PodSpec) corev1.PodSpec {
	return corev1.PodSpec{
		Containers:                    slimContainers(spec.Containers),
		InitContainers:                slimContainers(spec.InitContainers),
		Volumes:                       slices.DeleteFunc(slices.Clone(spec.Volumes), isOfNoConcern),
		RestartPolicy:                 spec.RestartPolicy,
		TerminationGracePeriodSeconds: spec.TerminationGracePeriodSeconds,
		ActiveDeadlineSeconds:         spec.ActiveDeadlineSeconds,
		NodeSelector:                  spec.NodeSelector,
		Affinity:                      spec.Affinity,
		Tolerations:                   spec.Tolerations,
		TopologySpreadConstraints:     spec.TopologySpreadConstraints,
		SchedulerName:                 spec.SchedulerName,
		Priority:                      spec.Priority,
		PriorityClassName:             spec.PriorityClassName,
		PreemptionPolicy:              spec.PreemptionPolicy,
		Overhead:                      spec.Overhead,
		Resources:                     spec.Resources,
		ResourceClaims:                spec.ResourceClaims,
	}
}

func isOfNoConcern(v corev1.Volume) bool {
	return v.EmptyDir == nil && v.PersistentVolumeClaim == nil && v.Ephemeral == nil
}

func slimContainers(containers []corev1.Container) (slimmed []corev1.Container) {
	for _, c := range containers {
		hostPorts := slices.DeleteFunc(slices.Clone(c.Ports), func(port corev1.ContainerPort) bool { return port.HostPort == 0 })
		slimmed = append(slimmed, corev1.Container{Name: c.Name, Ports: hostPorts, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
	}
	return slimmed
}

// slimStatus keeps the whole status only of a pod that it has something to say about.
func slimStatus(pod *corev1.Pod) corev1.PodStatus {
	if !pods.Ready(pod) || pods.Resized(pod) {
		return pod.Status
	}
	status := readyStatus(pod)
	if pod.Annotations[events.MarkKarpenter] != "" {
		status.StartTime = pod.Status.StartTime
	}
	return status
}

func readyStatus(pod *corev1.Pod) corev1.PodStatus {
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue}
	return corev1.PodStatus{Phase: corev1.PodRunning, QOSClass: pod.Status.QOSClass, Conditions: []corev1.PodCondition{ready}}
}
