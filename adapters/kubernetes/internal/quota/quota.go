// Package quota predicts whether a namespace's ResourceQuotas would admit one more pod.
package quota

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/resource"
)

// Full says which quota has no room for another pod like this one, even once the leaving ones have gone, or nothing.
func Full(quotas []*corev1.ResourceQuota, pod *corev1.Pod, leaving []*corev1.Pod) string {
	for _, quota := range quotas {
		needed := usage(quota, pod)
		for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
			need := needed[name]
			if need.IsZero() {
				continue
			}
			total := quota.Status.Used[name].DeepCopy()
			total.Add(need)
			for _, other := range leaving {
				total.Sub(usage(quota, other)[name])
			}
			if total.Cmp(quota.Status.Hard[name]) > 0 {
				return "the ResourceQuota " + quota.Name + " has no room for another pod's " + string(name)
			}
		}
	}
	return ""
}

// usage returns what a quota counts of a pod, under each name that it could have for that.
func usage(quota *corev1.ResourceQuota, pod *corev1.Pod) corev1.ResourceList {
	if !covers(quota, pod) {
		return nil
	}
	one := *apiresource.NewQuantity(1, apiresource.DecimalSI)
	used := corev1.ResourceList{corev1.ResourcePods: one, "count/pods": one}
	for name, amount := range resource.PodRequests(pod, resource.PodResourcesOptions{}) {
		used["requests."+name] = amount
		if !strings.Contains(string(name), "/") {
			used[name] = amount
		}
	}
	for name, amount := range resource.PodLimits(pod, resource.PodResourcesOptions{}) {
		used["limits."+name] = amount
	}
	return used
}

func covers(quota *corev1.ResourceQuota, pod *corev1.Pod) bool {
	var scopes []corev1.ScopedResourceSelectorRequirement
	for _, scope := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if quota.Spec.ScopeSelector != nil {
		scopes = append(scopes, quota.Spec.ScopeSelector.MatchExpressions...)
	}
	return !slices.ContainsFunc(scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool { return !isIn(scope, pod) })
}

// isIn is false for a scope that it does not know. The replacement is then tried, and its ReplicaSet says if it is refused.
func isIn(scope corev1.ScopedResourceSelectorRequirement, pod *corev1.Pod) bool {
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return pod.Status.QOSClass == corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopeNotBestEffort:
		return pod.Status.QOSClass != corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopePriorityClass:
		return hasPriorityClass(scope, pod.Spec.PriorityClassName)
	}
	return false
}

func hasPriorityClass(scope corev1.ScopedResourceSelectorRequirement, class string) bool {
	switch scope.Operator {
	case corev1.ScopeSelectorOpExists:
		return class != ""
	case corev1.ScopeSelectorOpDoesNotExist:
		return class == ""
	case corev1.ScopeSelectorOpIn:
		return slices.Contains(scope.Values, class)
	}
	return !slices.Contains(scope.Values, class)
}
