package replicas

import (
	"context"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/quota"
	"github.com/allclear-io/allclear/events"
)

// candidate is a pod whose replacement may have to start first.
type candidate struct {
	pods.Tracked
	owner owner
	peers peers
}

// obstacle is one reason for which such a replacement could not help.
type obstacle struct {
	// optional names what it reads, if a gentle drain goes on without the right to.
	optional string
	find     func(Reading, context.Context, candidate) (why string, _ error)
}

var obstacles = []obstacle{
	{"", Reading.exclusiveVolume},
	{"", Reading.budgetOnHash},
	{"services", Reading.serviceOnHash},
	{"networkpolicies", Reading.policyOnHash},
	{"", Reading.namedResourceClaim},
	{"resourcequotas", Reading.fullQuota},
	{"nodes", Reading.noPlaceBesideIt},
}

func (r Reading) addObstacle(ctx context.Context, facts *events.Replicas, pod candidate) error {
	var unread []string
	for _, o := range obstacles {
		why, err := o.find(r, ctx, pod)
		switch {
		case apierrors.IsForbidden(err) && o.optional != "":
			unread = append(unread, o.optional)
		case err != nil:
			return err
		case why != "":
			facts.Surge = 0
			facts.Single = why
			return nil
		}
	}
	facts.Unread = strings.Join(unread, ", ")
	return nil
}

// exclusiveVolume finds a claim that the pod would share with its replacement, and that two nodes cannot.
func (r Reading) exclusiveVolume(ctx context.Context, pod candidate) (string, error) {
	for _, name := range pod.Volumes {
		claim, err := r.Objects.Claims.Get(ctx, pod.Namespace, name)
		if err != nil && !apierrors.IsNotFound(err) {
			return "", err
		}
		if err != nil || isExclusive(claim, pod.UID) {
			return "only one node at a time can use its volume " + name + " (ReadWriteOnce)", nil
		}
	}
	return "", nil
}

func isExclusive(claim *corev1.PersistentVolumeClaim, podUID string) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	modes := claim.Spec.AccessModes
	ephemeral := owner != nil && string(owner.UID) == podUID
	readOnly := len(modes) == 1 && modes[0] == corev1.ReadOnlyMany
	shareable := readOnly || slices.Contains(modes, corev1.ReadWriteMany)
	return !ephemeral && !shareable
}

// changesByDetaching reports whether a selector takes the pod for another once that lacks its hash.
func changesByDetaching(selector *metav1.LabelSelector, pod pods.Tracked) bool {
	if !mentionsHash(selector) {
		return false
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	attached := labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: pod.Hash}
	maps.Copy(attached, pod.Labels)
	return err == nil && parsed.Matches(attached) != parsed.Matches(labels.Set(pods.WithoutHash(attached)))
}

func mentionsHash(selector *metav1.LabelSelector) bool {
	if selector == nil {
		return false
	}
	_, byLabel := selector.MatchLabels[appsv1.DefaultDeploymentUniqueLabelKey]
	return byLabel || slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
		return r.Key == appsv1.DefaultDeploymentUniqueLabelKey
	})
}

func onHash(kind, name string) string {
	return "the " + kind + " " + name + " selects on pod-template-hash, and would lose the pod as it left its ReplicaSet"
}

func (r Reading) budgetOnHash(ctx context.Context, pod candidate) (string, error) {
	budgets, err := r.Objects.Budgets.In(ctx, pod.Namespace)
	for _, budget := range budgets {
		if changesByDetaching(budget.Spec.Selector, pod.Tracked) {
			return onHash("budget", budget.Name), nil
		}
	}
	return "", err
}

func (r Reading) serviceOnHash(ctx context.Context, pod candidate) (string, error) {
	services, err := r.Objects.Services.In(ctx, pod.Namespace)
	for _, service := range services {
		if changesByDetaching(&metav1.LabelSelector{MatchLabels: service.Spec.Selector}, pod.Tracked) {
			return onHash("Service", service.Name), nil
		}
	}
	return "", err
}

func (r Reading) policyOnHash(ctx context.Context, pod candidate) (string, error) {
	policies, err := r.Objects.NetworkPolicies.In(ctx, pod.Namespace)
	changes := func(selector *metav1.LabelSelector) bool { return changesByDetaching(selector, pod.Tracked) }
	for _, policy := range policies {
		if slices.ContainsFunc(podSelectorsOf(policy), changes) {
			return onHash("NetworkPolicy", policy.Name), nil
		}
	}
	return "", err
}

// podSelectorsOf returns those of the pods that a policy applies to, and of those that it lets them talk with.
func podSelectorsOf(policy *networkingv1.NetworkPolicy) []*metav1.LabelSelector {
	var others []networkingv1.NetworkPolicyPeer
	for _, rule := range policy.Spec.Ingress {
		others = append(others, rule.From...)
	}
	for _, rule := range policy.Spec.Egress {
		others = append(others, rule.To...)
	}
	selectors := []*metav1.LabelSelector{&policy.Spec.PodSelector}
	for _, other := range others {
		selectors = append(selectors, other.PodSelector)
	}
	return selectors
}

func (r Reading) namedResourceClaim(ctx context.Context, pod candidate) (string, error) {
	whole, err := r.World.Whole(ctx, pod.Tracked)
	if whole == nil {
		return "", err
	}
	for _, claim := range whole.Spec.ResourceClaims {
		if claim.ResourceClaimName != nil {
			return "its ResourceClaim " + *claim.ResourceClaimName + " keeps its device on this node while the pod runs", nil
		}
	}
	return "", nil
}

// fullQuota does not look once the replacement has been made, since that may be what fills the quota.
func (r Reading) fullQuota(ctx context.Context, pod candidate) (string, error) {
	if pod.DetachedBy != "" && pod.owner.failure == "" {
		return "", nil
	}
	quotas, err := r.Objects.Quotas.In(ctx, pod.Namespace)
	if len(quotas) == 0 {
		return "", err
	}
	whole, err := r.World.Whole(ctx, pod.Tracked)
	if whole == nil || quota.Full(quotas, whole, nil) == "" {
		return "", err
	}
	if made, err := r.hasItsReplacement(ctx, pod); made || err != nil {
		return "", err
	}
	leaving, err := r.World.Leaving(ctx, pod.Namespace)
	others := slices.DeleteFunc(slices.Clone(leaving), func(other *corev1.Pod) bool { return string(other.UID) == pod.UID })
	return quota.Full(quotas, whole, others), err
}

// hasItsReplacement counts the ReplicaSet's pods, since that reports its failure for a while after it has made one.
func (r Reading) hasItsReplacement(ctx context.Context, pod candidate) (bool, error) {
	if pod.DetachedBy == "" {
		return false, nil
	}
	peers, err := r.World.FreshPeers(ctx, pod.Namespace, pods.GroupKey(pod.Workload))
	count := 0
	for _, peer := range peers {
		if pod.owner.has(peer) {
			count++
		}
	}
	return count >= pod.owner.setWants, err
}

// noPlaceBesideIt does not look once the replacement has a node.
func (r Reading) noPlaceBesideIt(ctx context.Context, pod candidate) (string, error) {
	if pod.DetachedBy != "" && !pod.peers.unplaced {
		return "", nil
	}
	whole, err := r.World.Whole(ctx, pod.Tracked)
	if whole == nil {
		return "", err
	}
	inTheWay, err := r.World.InItsOwnWay(ctx, whole)
	if !inTheWay {
		return "", err
	}
	return "its anti-affinity or spread leaves its replacement no place while it runs", nil
}
