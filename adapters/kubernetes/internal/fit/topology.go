package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// term is one required anti-affinity.
type term struct {
	key      string
	selector labels.Selector
	// namespaces is nil for all of them. bySelector is set if there may be more.
	namespaces []string
	bySelector bool
}

func (t term) covers(namespace string) bool {
	return t.namespaces == nil || slices.Contains(t.namespaces, namespace)
}

func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func antiAffinity(pod *corev1.Pod) (terms []term) {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	for _, required := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		t := term{key: required.TopologyKey, selector: selectorOf(required.LabelSelector), namespaces: required.Namespaces}
		switch {
		case required.NamespaceSelector != nil && selectorOf(required.NamespaceSelector).Empty():
			t.namespaces = nil
		case required.NamespaceSelector != nil:
			t.namespaces = append([]string{}, t.namespaces...)
			t.bySelector = true
		case len(t.namespaces) == 0:
			t.namespaces = []string{pod.Namespace}
		}
		terms = append(terms, t)
	}
	return terms
}

// repelledNamespaces returns those that its anti-affinity covers, or "" for all.
func (n *needs) repelledNamespaces() (namespaces []string) {
	for _, t := range n.repels {
		if t.namespaces == nil {
			return []string{metav1.NamespaceAll}
		}
		namespaces = append(namespaces, t.namespaces...)
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// ReachesBeyondItsNode reports whether where the pod runs can keep its replacement off other nodes.
func ReachesBeyondItsNode(pod *corev1.Pod) bool {
	repels := slices.ContainsFunc(antiAffinity(pod), func(t term) bool { return t.key != corev1.LabelHostname })
	return repels || slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(s corev1.TopologySpreadConstraint) bool {
		return s.WhenUnsatisfiable == corev1.DoNotSchedule && s.TopologyKey != corev1.LabelHostname
	})
}

// antiAffinityFilter keeps the pod from those that it repels, and from those that repel it.
func (c *Cluster) antiAffinityFilter(p *placed) filter {
	taken := map[string]map[string]bool{} // by label and value
	take := func(key string, n *node) {
		if value, labelled := n.Labels[key]; labelled {
			if taken[key] == nil {
				taken[key] = map[string]bool{}
			}
			taken[key][value] = true
		}
	}
	for _, t := range p.repels {
		for namespace, others := range c.byNamespace {
			if !t.covers(namespace) {
				continue
			}
			for _, other := range others {
				if other.node != nil && t.selector.Matches(labels.Set(other.Labels)) {
					take(t.key, other.node)
				}
			}
		}
	}
	for _, other := range slices.Concat(c.repelling[p.Namespace], c.repelling[metav1.NamespaceAll]) {
		for _, t := range other.repels {
			if other.node != nil && t.covers(p.Namespace) && t.selector.Matches(labels.Set(p.Labels)) {
				take(t.key, other.node)
			}
		}
	}
	return filter{"ruled out by pod anti-affinity", func(n *node) bool {
		for key, values := range taken {
			if value, labelled := n.Labels[key]; labelled && values[value] {
				return false
			}
		}
		return true
	}, true}
}

// spreadFilters count a closed node's domain too, as the scheduler does.
func (c *Cluster) spreadFilters(p *placed, matchesAffinity func(*node) bool) (filters []filter) {
	required := slices.DeleteFunc(slices.Clone(p.Spec.TopologySpreadConstraints), func(s corev1.TopologySpreadConstraint) bool {
		return s.WhenUnsatisfiable != corev1.DoNotSchedule
	})
	for _, spread := range required {
		honorsAffinity := ptr.Deref(spread.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor
		honorsTaints := ptr.Deref(spread.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
		counted := map[*node]bool{}
		for _, n := range c.nodes {
			lacksKey := slices.ContainsFunc(required, func(s corev1.TopologySpreadConstraint) bool { return !labels.Set(n.Labels).Has(s.TopologyKey) })
			outsideAffinity := honorsAffinity && !matchesAffinity(n)
			repels := honorsTaints && (n.closed || !p.tolerates(n))
			if !lacksKey && !outsideAffinity && !repels {
				counted[n] = true
			}
		}
		filters = append(filters, c.spreadFilter(p, spread, counted))
	}
	return filters
}

// spreadFilter keeps the skew among the domains of the counted nodes.
func (c *Cluster) spreadFilter(p *placed, spread corev1.TopologySpreadConstraint, counted map[*node]bool) filter {
	selector := spreadSelector(p, spread)
	counts := map[string]int{}
	for n := range counted {
		counts[n.Labels[spread.TopologyKey]] = 0
	}
	for _, other := range c.byNamespace[p.Namespace] {
		if counted[other.node] && other.DeletionTimestamp == nil && selector.Matches(labels.Set(other.Labels)) {
			counts[other.node.Labels[spread.TopologyKey]]++
		}
	}
	var least, own int
	if len(counts) >= int(ptr.Deref(spread.MinDomains, 1)) && len(counts) > 0 {
		least = slices.Min(slices.Collect(maps.Values(counts)))
	}
	if selector.Matches(labels.Set(p.Labels)) {
		own = 1
	}
	return filter{"beyond its spread over " + spread.TopologyKey, func(n *node) bool {
		domain, labelled := n.Labels[spread.TopologyKey]
		return labelled && counts[domain]+own-least <= int(spread.MaxSkew)
	}, true}
}

func spreadSelector(p *placed, spread corev1.TopologySpreadConstraint) labels.Selector {
	selector := selectorOf(spread.LabelSelector)
	for _, key := range spread.MatchLabelKeys {
		if value, labelled := p.Labels[key]; labelled {
			same, _ := labels.Set{key: value}.AsSelector().Requirements()
			selector = selector.Add(same...)
		}
	}
	return selector
}
