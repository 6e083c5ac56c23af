package targets

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

// controllerTree is one consistent read of a workload and of the objects that make pods for it: a Deployment's
// ReplicaSets, or under --old a replication controller's siblings. It does no I/O.
type controllerTree struct {
	target events.Target
	uid    string
	acting bool
	// head is nil once the workload has been deleted, and replaced is set if a namesake has taken its place.
	head     *controller
	replaced bool
	makers   []*controller
	// strangers are the UIDs of would-be makers that belong to something else.
	strangers map[string]bool
}

// current returns the revision that is not old. A Deployment has none until its newest ReplicaSet exists.
func (f *controllerTree) current() string {
	switch {
	case f.head == nil:
		return ""
	case f.target.Kind == events.KindStatefulSet:
		return f.head.revision
	}
	var newest *controller
	for _, maker := range f.makers {
		if f.target.Kind == events.KindReplicationController {
			if newest == nil || maker.version() > newest.version() {
				newest = maker
			}
		} else if maker.sameTemplate(f.head) && (newest == nil || maker.CreationTimestamp.Before(&newest.CreationTimestamp)) {
			newest = maker // among equals the Deployment's controller picks the oldest
		}
	}
	if newest == nil {
		return ""
	}
	return newest.Name
}

func (f *controllerTree) owns(pod *corev1.Pod, owner *metav1.OwnerReference) bool {
	for _, maker := range f.makers {
		if maker.UID == owner.UID {
			return true
		}
	}
	if string(owner.UID) == f.uid || f.strangers[string(owner.UID)] {
		return string(owner.UID) == f.uid
	}
	// Its owner has been deleted, as old revisions are while their pods still terminate. Only the name is left.
	if f.target.Kind == events.KindDeployment {
		return owner.Name == f.target.Name+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	}
	return f.target.Old && f.head != nil && f.head.Annotations[configName] != "" &&
		pod.Annotations[configName] == f.head.Annotations[configName]
}

func (f *controllerTree) state() events.TargetState {
	state := events.TargetState{Rev: port.GoneRev, Gone: f.head == nil || f.head.DeletionTimestamp != nil}
	if f.head != nil {
		state.Rev = kubeapi.Revision(f.head.ResourceVersion)
	}
	var pending string
	switch {
	case f.replaced:
		state.Closed = true
		state.Abandoned = true
		state.Detail = "it was replaced by another of the same name"
		return state
	case state.Gone:
		pending = f.busyMaker("")
	case !f.target.Old && f.head.replicas > 0:
		state.Detail = fmt.Sprintf("%s has %d replicas and is not scaled to zero", f.target, f.head.replicas)
		if !f.acting {
			state.Detail += "; to wait for a rollout's old pods, use wait --old"
		}
		return state
	case !f.head.observed:
		pending = "its controller has yet to observe the newest generation, and may still make pods"
	case !f.target.Old:
		pending = f.busyMaker("")
	case f.head.remakesOld:
		pending = "its update strategy or partition would recreate a pod at the old revision"
	default:
		pending = f.busyMaker(f.current())
		if pending == "" && f.current() == "" && len(f.makers) > 0 {
			pending = "the newest template has no ReplicaSet yet, so scaling up would start old pods"
		}
		if pending != "" && f.head.paused {
			pending = "the rollout is paused, and waiting cannot help until it is resumed: " + pending
		}
	}
	state.Closed = pending == ""
	state.Closing = pending != ""
	state.Detail = pending
	return state
}

func (f *controllerTree) busyMaker(except string) string {
	var busy []string
	for _, maker := range f.makers {
		if maker.Name != except && !maker.idle() {
			busy = append(busy, maker.Name)
		}
	}
	if len(busy) == 0 {
		return ""
	}
	return strings.Join(busy, ", ") + " is not yet at zero replicas, and may still make pods"
}

// abrupt reports whether pods have no grace period, so that their records go before they do.
func (f *controllerTree) abrupt() bool {
	return slices.ContainsFunc(append([]*controller{f.head}, f.makers...), func(c *controller) bool {
		return c != nil && c.template != nil && ptr.Deref(c.template.Spec.TerminationGracePeriodSeconds, 1) == 0
	})
}

// stray reports whether a pod without a controller is one that an earlier StatefulSet of this name
// left behind. One that is terminating is never adopted, and still uses the set's volumes.
func stray(pod *corev1.Pod, set string) bool {
	ordinal, named := strings.CutPrefix(pod.Name, set+"-")
	_, err := strconv.Atoi(ordinal)
	return named && err == nil && pod.DeletionTimestamp != nil && pod.Labels[appsv1.StatefulSetPodNameLabel] == pod.Name
}

// advice says why the controller will not stop a pod in scope, if there is a reason.
func (f *controllerTree) advice() string {
	switch {
	case f.head == nil:
		return "its workload was deleted; unless that orphaned it, the garbage collector stops it"
	case f.target.Old && f.head.onDelete:
		return "the update strategy is OnDelete, so waiting cannot help: delete the pod to update it"
	case f.head.heldByUnready:
		return "an OrderedReady StatefulSet stops no pod while an earlier one is unready; if that lasts, delete the pods"
	}
	return ""
}
