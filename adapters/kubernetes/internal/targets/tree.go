package targets

import (
	"fmt"
	"slices"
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
func (t *controllerTree) current() string {
	switch {
	case t.head == nil:
		return ""
	case t.target.Kind == events.KindStatefulSet:
		return t.head.revision
	}
	var newest *controller
	for _, maker := range t.makers {
		if t.isNewer(maker, newest) {
			newest = maker
		}
	}
	if newest == nil {
		return ""
	}
	return newest.Name
}

// isNewer reports whether the maker has a better claim to be the current one than the other, which may be nil.
func (t *controllerTree) isNewer(maker, other *controller) bool {
	if t.target.Kind == events.KindReplicationController {
		return other == nil || maker.version() > other.version()
	}
	// Among equals the Deployment's controller picks the oldest.
	isOlder := other == nil || maker.CreationTimestamp.Before(&other.CreationTimestamp)
	return maker.sameTemplate(t.head) && isOlder
}

func (t *controllerTree) owns(pod *corev1.Pod, owner *metav1.OwnerReference) bool {
	for _, maker := range t.makers {
		if maker.UID == owner.UID {
			return true
		}
	}
	if string(owner.UID) == t.uid {
		return true
	}
	if t.strangers[string(owner.UID)] {
		return false
	}
	// Its owner has been deleted, as old revisions are while their pods still terminate. Only the name is left.
	if t.target.Kind == events.KindDeployment {
		return owner.Name == t.target.Name+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	}
	if !t.target.Old || t.head == nil {
		return false
	}
	config := t.head.Annotations[configName]
	return config != "" && pod.Annotations[configName] == config
}

func (t *controllerTree) state() events.TargetState {
	state := events.TargetState{Rev: port.GoneRev, Gone: t.head == nil || t.head.DeletionTimestamp != nil}
	if t.head != nil {
		state.Rev = kubeapi.Revision(t.head.ResourceVersion)
	}
	switch {
	case t.replaced:
		state.Closed = true
		state.Abandoned = true
		state.Detail = "it was replaced by another of the same name"
	case !state.Gone && !t.target.Old && t.head.replicas > 0:
		state.Detail = fmt.Sprintf("%s has %d replicas and is not scaled to zero", t.target, t.head.replicas)
		if !t.acting {
			state.Detail += "; to wait for a rollout's old pods, use wait --old"
		}
	default:
		state.Detail = t.mayMakePods(state.Gone)
		state.Closing = state.Detail != ""
		state.Closed = !state.Closing
	}
	return state
}

// mayMakePods says why pods in scope may yet be made, if there is a reason.
func (t *controllerTree) mayMakePods(gone bool) string {
	switch {
	case gone:
		return t.busyMaker("")
	case !t.head.observed:
		return "its controller has yet to observe the newest generation, and may still make pods"
	case !t.target.Old:
		return t.busyMaker("")
	case t.head.remakesOld:
		return "its update strategy or partition would recreate a pod at the old revision"
	}
	why := t.busyMaker(t.current())
	if why == "" && t.current() == "" && len(t.makers) > 0 {
		why = "the newest template has no ReplicaSet yet, so scaling up would start old pods"
	}
	if why != "" && t.head.paused {
		return "the rollout is paused, and waiting cannot help until it is resumed: " + why
	}
	return why
}

func (t *controllerTree) busyMaker(except string) string {
	var busy []string
	for _, maker := range t.makers {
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
func (t *controllerTree) abrupt() bool {
	return slices.ContainsFunc(append([]*controller{t.head}, t.makers...), func(c *controller) bool {
		return c != nil && c.template != nil && ptr.Deref(c.template.Spec.TerminationGracePeriodSeconds, 1) == 0
	})
}

// advice says why the controller will not stop a pod in scope, if there is a reason.
func (t *controllerTree) advice() string {
	switch {
	case t.head == nil:
		return "its workload was deleted; unless that orphaned it, the garbage collector stops it"
	case t.target.Old && t.head.onDelete:
		return "the update strategy is OnDelete, so waiting cannot help: delete the pod to update it"
	case t.head.heldByUnready:
		return "an OrderedReady StatefulSet stops no pod while an earlier one is unready; if that lasts, delete the pods"
	}
	return ""
}
