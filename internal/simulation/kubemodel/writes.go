package kubemodel

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// rollManager is the field manager of a roll's PreferNoSchedule taints.
const rollManager = "allclear-roll"

func (c *Cluster) servePatch(call call, stored object) (runtime.Object, error) {
	patch, err := io.ReadAll(call.Body)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(stored)
	must(err)
	if types.PatchType(call.Header.Get("Content-Type")) == types.StrategicMergePatchType {
		data, err = strategicpatch.StrategicMergePatch(data, patch, stored)
	} else {
		data = mergePatch(data, patch)
	}
	empty, _ := scheme.Scheme.New(kinds[call.resource])
	patched := empty.(object)
	err = errors.Join(err, json.Unmarshal(data, patched))
	if err != nil {
		return nil, err
	}
	if patched.GetResourceVersion() != stored.GetResourceVersion() || patched.GetUID() != stored.GetUID() {
		return nil, apierrors.NewConflict(call.groupResource(), call.name, errors.New("the object has been modified"))
	}

	report := func(closes bool) {
		change := model.Change{Kind: map[bool]string{true: "close", false: "restore"}[closes]}
		if call.resource == Nodes {
			change.Node = call.name
		}
		c.Report(call.Context(), change)
	}
	switch manager := call.URL.Query().Get("fieldManager"); patched := patched.(type) {
	case *corev1.Node:
		if before := stored.(*corev1.Node).Spec; before.Unschedulable != patched.Spec.Unschedulable {
			report(patched.Spec.Unschedulable)
			c.cordon(patched, manager, patched.Spec.Unschedulable)
		} else if manager == rollManager {
			c.Report(call.Context(), model.Change{Kind: "taint", Node: call.name})
		} else if len(before.Taints) != len(patched.Spec.Taints) {
			report(len(before.Taints) < len(patched.Spec.Taints))
		}
	case *corev1.Pod:
		if patched.Namespace != GuardNamespace {
			c.relabel(call.Context(), patched)
		}
	case *appsv1.Deployment:
		if replicas := *patched.Spec.Replicas; replicas != *stored.(*appsv1.Deployment).Spec.Replicas {
			report(replicas == 0)
			scale(patched, manager, replicas)
		}
	}
	c.commit(call.resource, patched, false)
	c.tellStandings()
	return patched, nil
}

// mergePatch is RFC 7386.
func mergePatch(target, patch json.RawMessage) json.RawMessage {
	var changes, merged map[string]json.RawMessage
	if json.Unmarshal(patch, &changes) != nil {
		return patch
	}
	if json.Unmarshal(target, &merged) != nil || merged == nil {
		merged = map[string]json.RawMessage{}
	}
	for name, value := range changes {
		if string(value) == "null" {
			delete(merged, name)
		} else {
			merged[name] = mergePatch(merged[name], value)
		}
	}
	data, err := json.Marshal(merged)
	must(err)
	return data
}

func managedBy(manager, field string) []metav1.ManagedFieldsEntry {
	var set metav1.FieldsV1
	must(set.UnmarshalJSON(fmt.Appendf(nil, `{"f:spec":{"f:%s":{}}}`, field)))
	return []metav1.ManagedFieldsEntry{{Manager: manager, FieldsType: "FieldsV1", FieldsV1: &set}}
}

func (c *Cluster) cordon(node *corev1.Node, manager string, closed bool) {
	node.Spec.Unschedulable = closed
	node.ManagedFields = nil
	c.Machines[node.Name].ClosedAt = time.Time{}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnschedulable })
	if closed {
		node.ManagedFields = managedBy(manager, "unschedulable")
		c.Machines[node.Name].ClosedAt = time.Now()
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule, TimeAdded: new(now())})
	}
}

func scale(deployment *appsv1.Deployment, manager string, replicas int32) {
	deployment.Spec.Replicas = &replicas
	deployment.ManagedFields = managedBy(manager, "replicas")
	deployment.Generation++
}

func (c *Cluster) serveDeletion(call call, stored object) error {
	eviction := policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{}}
	evicts := call.subresource != ""
	body := runtime.Object(eviction.DeleteOptions)
	if evicts {
		body = &eviction
	}
	if err := call.decode(body); err != nil {
		return err
	}
	options := ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{})
	if wanted := options.Preconditions; wanted != nil && wanted.UID != nil && *wanted.UID != stored.GetUID() {
		return apierrors.NewConflict(call.groupResource(), call.name, errors.New("the UID in the precondition does not match"))
	} else if wanted != nil && ptr.Deref(wanted.ResourceVersion, stored.GetResourceVersion()) != stored.GetResourceVersion() {
		return apierrors.NewConflict(call.groupResource(), call.name, errors.New("the resource version in the precondition does not match"))
	}
	p := c.pods[slices.IndexFunc(c.pods, func(p *pod) bool { return p.ID == string(stored.GetUID()) })]
	if len(options.DryRun) > 0 {
		return c.admitEviction(p)
	}
	c.Report(call.Context(), model.Change{Kind: "stop", UID: p.ID, Hurts: c.hurtByEvicting(p, func(*pod) bool { return true })}) // also if it is refused, which was not allclear's doing
	if evicts {
		if err := c.admitEviction(p); err != nil {
			return err
		}
	}
	c.deletePod(p, ptr.Deref(options.GracePeriodSeconds, int64(p.app.Grace/time.Second)), evicts)
	return nil
}

func (c *Cluster) admitEviction(p *pod) error {
	switch {
	case c.refusing:
		return apierrors.NewBadRequest(`admission webhook "guard.example.com" denied the request`)
	case p.AskedAt.IsZero() && c.budgetRefuses(p):
		refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget needs more healthy pods"}}
		return refusal
	}
	return nil
}

// budgetRefuses lets an unready pod go, which Kubernetes does only while the budget has the pods that it needs.
func (c *Cluster) budgetRefuses(p *pod) bool {
	hasBudget := p.app.MinAvailable > 0 || p.app.MaxUnavailable != nil
	return hasBudget && p.ready && c.budgetStatus(p.app).DisruptionsAllowed == 0
}

// deletePod can only shorten a grace period. At zero the record goes, unless a finalizer keeps it.
func (c *Cluster) deletePod(p *pod, grace int64, evicted bool) {
	record := c.record(p)
	if record == nil || record.DeletionTimestamp != nil && *record.DeletionGracePeriodSeconds <= grace {
		return
	}
	if p.Node == "" {
		grace = 0
	}
	if p.AskedAt.IsZero() {
		p.AskedAt = time.Now()
	}
	if grace > 0 {
		p.Grace = time.Duration(grace) * time.Second
	}
	update(&c.storage, Pods, record, func(pod *corev1.Pod) {
		pod.DeletionTimestamp = new(metav1.NewTime(now().Add(time.Duration(grace) * time.Second)))
		pod.DeletionGracePeriodSeconds = &grace
		if evicted {
			setCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue, "EvictionByEvictionAPI")
		}
	})
	if grace == 0 && len(record.Finalizers) == 0 {
		p.WrittenOffAt = time.Now()
		c.remove(Pods, c.record(p))
	}
}

func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus, reason string) {
	pod.Status.Conditions = append(slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }),
		corev1.PodCondition{Type: kind, Status: status, Reason: reason, LastTransitionTime: now()})
}
