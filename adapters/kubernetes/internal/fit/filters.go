package fit

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
)

// filter is one reason for which the scheduler refuses nodes.
type filter struct {
	// refusal follows a count of nodes.
	refusal string
	passes  func(*node) bool
	// byPods is set if other pods are in the way, which preemption could remove.
	byPods bool
}

// Volumes returns the volume that a claim is bound to, or nil.
type Volumes func(namespace, claim string) (*corev1.PersistentVolume, error)

// VolumesOf reads them from the cluster.
func VolumesOf(ctx context.Context, client clientset.Interface) Volumes {
	return func(namespace, name string) (*corev1.PersistentVolume, error) {
		claim, err := client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil || claim.Spec.VolumeName == "" {
			return nil, err
		}
		return client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	}
}

// filtersFor also says what about the pod is not modelled.
func (c *Cluster) filtersFor(p *placed, volumes Volumes) (filters []filter, unknown string) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(p.Pod)
	matches := func(n *node) bool {
		matches, _ := affinity.Match(n.Node) // the API server has validated it
		return matches
	}
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	crossesCordons := scheduling.TolerationsTolerateTaint(logr.Discard(), p.Spec.Tolerations, &cordon, false)
	admits := func(n *node) bool {
		if !n.closed {
			return true
		}
		return crossesCordons && n.Name != p.Spec.NodeName
	}
	filters = []filter{
		{refusal: "closed", passes: admits},
		{refusal: "with a taint that it does not tolerate", passes: p.tolerates},
		{refusal: "outside its node selector or affinity", passes: matches},
	}
	ofVolumes, unknown := volumeFilters(p, volumes)
	filters = append(filters, ofVolumes...)
	if ports := hostPorts(p.Pod); len(ports) > 0 {
		filters = append(filters, filter{"with its host port taken", func(n *node) bool { return !n.hasTaken(ports) }, true})
	}
	for _, name := range slices.Sorted(maps.Keys(p.requests)) {
		if amount := p.requests[name]; amount > 0 {
			filters = append(filters, filter{"short of " + string(name), func(n *node) bool { return n.free[name] >= amount }, true})
		}
	}
	filters = append(filters, c.spreadFilters(p, matches)...)
	filters = append(filters, c.antiAffinityFilter(p))
	return filters, cmp.Or(unmodelled(p), unknown)
}

func volumeFilters(p *placed, volumes Volumes) (filters []filter, unknown string) {
	for _, source := range p.Spec.Volumes {
		if source.Ephemeral != nil {
			unknown = "a volume would have to be provisioned for it"
			continue
		}
		if source.PersistentVolumeClaim == nil {
			continue
		}
		claim := source.PersistentVolumeClaim.ClaimName
		bound, err := volumes(p.Namespace, claim)
		if err != nil || bound == nil {
			unknown = "the volume of its claim " + claim + " is not bound, or cannot be read"
			continue
		}
		filters = append(filters, filter{
			refusal: "outside the node affinity of its volume " + claim,
			passes:  func(n *node) bool { return volume.CheckNodeAffinity(bound, n.Labels) == nil },
		})
	}
	return filters, unknown
}

func schedulesByDefault(pod *corev1.Pod) bool {
	return cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName
}

func unmodelled(p *placed) string {
	switch affinity := cmp.Or(p.Spec.Affinity, &corev1.Affinity{}); {
	case !schedulesByDefault(p.Pod):
		return "it has a scheduler of its own"
	case len(p.Spec.ResourceClaims) > 0:
		return "its resource claims are not modelled"
	case affinity.PodAffinity != nil && len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0:
		return "its required pod affinity is not modelled"
	case slices.ContainsFunc(p.repels, func(t term) bool { return t.bySelector }):
		return "the namespace selector of its anti-affinity is not modelled"
	}
	return ""
}

func (p *placed) tolerates(n *node) bool {
	_, untolerated := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), n.Spec.Taints, p.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return !untolerated
}

func hostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for i, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if runs := i < len(pod.Spec.Containers) || container.RestartPolicy != nil; runs && port.HostPort > 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func (n *node) hasTaken(wanted []corev1.ContainerPort) bool {
	for _, other := range n.pods {
		for _, taken := range hostPorts(other.Pod) {
			if slices.ContainsFunc(wanted, func(port corev1.ContainerPort) bool { return clash(port, taken) }) {
				return true
			}
		}
	}
	return false
}

func clash(a, b corev1.ContainerPort) bool {
	everywhere := func(port corev1.ContainerPort) bool { return port.HostIP == "" || port.HostIP == "0.0.0.0" }
	shareAddress := a.HostIP == b.HostIP || everywhere(a) || everywhere(b)
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && shareAddress
}
