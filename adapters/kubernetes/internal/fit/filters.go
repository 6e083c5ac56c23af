package fit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
)

// filter is one reason for which the scheduler refuses nodes.
type filter struct {
	// refusal follows a count of nodes.
	refusal string
	passes  func(*node) bool
	// byPods is set if other pods are in the way, which preemption could remove.
	byPods bool
}

func (c *Cluster) filtersFor(p *placed, volumes volumes) []filter {
	affinity := nodeaffinity.GetRequiredNodeAffinity(p.Pod)
	matches := func(n *node) bool {
		matches, _ := affinity.Match(n.Node) // the API server has validated it
		return matches
	}
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	crossesCordons := scheduling.TolerationsTolerateTaint(logr.Discard(), p.Spec.Tolerations, &cordon, false)
	filters := []filter{
		{refusal: "closed", passes: func(n *node) bool { return !n.closed || crossesCordons }},
		{refusal: "with a taint that it does not tolerate", passes: p.tolerates},
		{refusal: "outside its node selector or affinity", passes: matches},
	}
	filters = append(filters, volumes.filters...)
	if ports := hostPorts(p.Pod); len(ports) > 0 {
		filters = append(filters, filter{"with its host port taken", func(n *node) bool { return !n.hasTaken(ports) }, true})
	}
	for _, name := range slices.Sorted(maps.Keys(p.requests)) {
		if amount := p.requests[name]; amount > 0 {
			filters = append(filters, filter{"short of " + string(name), func(n *node) bool { return n.free[name] >= amount }, true})
		}
	}
	filters = append(filters, c.spreadFilters(p, matches)...)
	return append(filters, c.antiAffinityFilter(p))
}

// hidesItsNeeds says why the pod's record does not tell what the scheduler would look for, or nothing.
func (c *Cluster) hidesItsNeeds(p *placed, from string) string {
	home := c.byName[from]
	switch {
	case home == nil || len(home.Status.Allocatable) == 0:
		return "its node does not say what it has room for"
	case pods.Pinned(p.Pod):
		return "its controller may name its node itself"
	case cmp.Or(p.Spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName:
		return "it has a scheduler of its own"
	case pods.Resized(p.Pod):
		return "it has been resized, so its replacement may ask for other resources"
	}
	for _, name := range slices.Sorted(maps.Keys(p.requests)) {
		has := home.Status.Allocatable[name]
		isExtended := strings.Contains(string(name), "/")
		if isExtended && p.requests[name] > 0 && has.IsZero() {
			return "its resource " + string(name) + " is served by dynamic resource allocation, which is not modelled"
		}
	}
	return ""
}

func unmodelled(p *placed) string {
	switch affinity := cmp.Or(p.Spec.Affinity, &corev1.Affinity{}); {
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
		keepsPodsOff, false)
	return !untolerated
}

func (p *placed) avoids(n *node) bool {
	isSoft := func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectPreferNoSchedule }
	_, untolerated := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), n.Spec.Taints, p.Spec.Tolerations, isSoft, false)
	return untolerated
}

// keepsPodsOff leaves out the taint that follows a cordon, since the model opens and closes nodes itself.
func keepsPodsOff(taint *corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && taint.Key != corev1.TaintNodeUnschedulable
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
