package targets

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// nodeTarget is a node's pods, or those of them that match a selector.
type nodeTarget struct {
	cluster *watching.Cluster
	client  clientset.Interface
	target  events.Target
	// opened is empty but for the target, unless a drain is attached.
	opened    events.Opened
	name, uid string
	selector  labels.Selector
	// cordonedAt is the first revision at which the node was seen cordoned.
	cordonedAt atomic.Uint64
}

func newNodeTarget(cluster *watching.Cluster, opened events.Opened) (*nodeTarget, error) {
	selector, err := labels.Parse(opened.Target.Selector)
	return &nodeTarget{
		cluster:  cluster,
		client:   cluster.Client,
		target:   opened.Target,
		opened:   opened,
		name:     cmp.Or(opened.Target.Node, opened.Target.Name),
		uid:      opened.UID,
		selector: selector,
	}, err
}

func (s *nodeTarget) get(ctx context.Context) (*corev1.Node, error) {
	return s.client.CoreV1().Nodes().Get(ctx, s.name, metav1.GetOptions{})
}

func (s *nodeTarget) Identify(ctx context.Context) (port.Resolved, error) {
	node, err := s.get(ctx)
	if err != nil {
		return port.Resolved{}, err
	}
	return port.Resolved{Target: s.target, UID: string(node.UID)}, nil
}

func (s *nodeTarget) Rights() []kubeapi.Right {
	rights := []kubeapi.Right{{Verb: "list", Resource: "nodes", Name: s.name}, {Verb: "watch", Resource: "nodes", Name: s.name}}
	if s.opened.Policy.Act {
		rights = append(rights, kubeapi.Right{Verb: "patch", Resource: "nodes", Name: s.name})
	}
	return rights
}

func (s *nodeTarget) Evicts() bool { return true }

func (s *nodeTarget) Scope() watching.Scope { return watching.Scope{Node: s.name} }

func (s *nodeTarget) Listed(uint64) {}

func (s *nodeTarget) Advice() string { return "" }

func (*nodeTarget) Claims() Claims { return Claims{} }

func (s *nodeTarget) Admits(_ context.Context, pod *corev1.Pod) (bool, error) {
	return !pods.IsGuard(pod) && pods.Matches(s.selector, pod), nil
}

func (s *nodeTarget) Read(ctx context.Context) ([]events.Event, error) {
	node, rev, _, err := watching.GetOne(ctx, s.cluster.Nodes(watching.Scope{Name: s.name}))
	if err != nil {
		return nil, err
	}
	return s.observe(node, rev), nil
}

func (s *nodeTarget) Follow(ctx context.Context, to Reporter) {
	watching.FollowOne(ctx, s.cluster.Nodes(watching.Scope{Name: s.name}), to.Health(Source), func(node *corev1.Node, rev uint64) {
		if node == nil || string(node.UID) != s.uid {
			to.Pods.CatchUp(ctx) // tools delete a node right after its last pod
		}
		to.Report(s.observe(node, rev)...)
	})
}

// observe describes the node, which is nil once it has been deleted.
func (s *nodeTarget) observe(node *corev1.Node, rev uint64) []events.Event {
	if node == nil || string(node.UID) != s.uid {
		state := events.TargetState{Rev: rev, Closed: true, Gone: true, Detail: "the node was deleted"}
		if node != nil {
			// An all-clear under this name would be read as one for the new machine.
			state.Abandoned = true
			state.Detail = "the node was replaced by another of the same name"
		}
		return []events.Event{port.Target(state), port.Host(events.Host{Name: s.name, UID: s.uid, Rev: rev, Unreachable: true})}
	}
	mark := DrainMark(node)
	state := events.TargetState{Rev: rev, Tool: mark.Tool}
	state.Excluded = isOutOfBalancers(node) && s.opened.Policy.ExcludeFromBalancers
	if s.opened.Policy.Guard.On() {
		state.Unguarded = GuardIsOff(node)
		state.Spot = node.Labels["karpenter.sh/capacity-type"] == "spot"
	}
	admitsDaemons := s.opened.Policy.EvictDaemons && !hasDaemonTaint(node)
	cordonedAt := s.cordonedAt.Load()
	yetToBeCordoned := cordonedAt == 0 || rev < cordonedAt
	switch {
	case node.Spec.Unschedulable && admitsDaemons:
		state.Closing = true
		state.Detail = "the node lacks the taint " + pods.DaemonTaint + ", which keeps DaemonSet pods away"
	case node.Spec.Unschedulable:
		state.Closed = true
		s.cordonedAt.CompareAndSwap(0, rev)
	case mark.Tainted && !s.opened.Policy.Act:
		state.Closed = true
	case mark.Tainted && yetToBeCordoned:
		// Its tool can take the taint back, so allclear's own drain cordons as well.
		state.Closing = true
		state.Detail = "the node has a drain taint, and is about to be cordoned"
	default:
		state.Detail = "the node is not cordoned"
	}
	return []events.Event{port.Target(state), port.Host(DescribeHost(node))}
}

func isDaemonTaint(taint corev1.Taint) bool { return taint.Key == pods.DaemonTaint }

func hasDaemonTaint(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, isDaemonTaint)
}

// patch changes the spec, on a condition about the metadata.
func (s *nodeTarget) patch(ctx context.Context, condition, spec string) (*corev1.Node, error) {
	patch := fmt.Appendf(nil, `{"metadata":{%s},"spec":{%s}}`, condition, spec)
	return s.client.CoreV1().Nodes().Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kubeapi.FieldManager})
}

// setDaemonTaint replaces the whole list, which is the only way to patch it.
func (s *nodeTarget) setDaemonTaint(ctx context.Context, wanted bool, intend Intend) error {
	return onConflictRetry(func() error {
		node, err := s.get(ctx)
		if err != nil {
			return err
		}
		if string(node.UID) != s.uid || hasDaemonTaint(node) == wanted {
			return nil
		}
		taints := slices.DeleteFunc(node.Spec.Taints, isDaemonTaint)
		if wanted {
			taints = append(taints, corev1.Taint{Key: pods.DaemonTaint, Effect: corev1.TaintEffectNoSchedule})
		}
		list, err := json.Marshal(taints)
		if err != nil {
			return err
		}
		if err := intend(ctx); err != nil {
			return err
		}
		_, err = s.patch(ctx, fmt.Sprintf(`"resourceVersion":%q`, node.ResourceVersion), `"taints":`+string(list))
		return err
	})
}

func (s *nodeTarget) Close(ctx context.Context, intend Intend) ([]events.Event, error) {
	if s.opened.Policy.EvictDaemons {
		if err := s.setDaemonTaint(ctx, true, intend); err != nil {
			return nil, fmt.Errorf("tainting the node: %w", err)
		}
	}
	if err := intend(ctx); err != nil {
		return nil, err
	}
	node, err := s.patch(ctx, fmt.Sprintf(`"uid":%q`, s.uid), `"unschedulable":true`)
	if err != nil {
		return nil, fmt.Errorf("cordoning the node: %w", err)
	}
	s.leaveEvent(ctx)
	return s.observe(node, kubeapi.Revision(node.ResourceVersion)), nil
}

// Reopen goes by the field's manager. An annotation would outlive an uncordon by hand, and then
// claim the next person's cordon.
func (s *nodeTarget) Reopen(ctx context.Context) (note string, err error) {
	notCordoned := "node/" + s.name + " is not cordoned; nothing to undo"
	err = s.setDaemonTaint(ctx, false, func(context.Context) error {
		notCordoned = "node/" + s.name + " no longer has the taint " + pods.DaemonTaint
		return nil
	})
	if err != nil {
		return "", err
	}
	err = onConflictRetry(func() error {
		node, err := s.get(ctx)
		switch {
		case err != nil:
			return err
		case !node.Spec.Unschedulable:
			note = notCordoned
			return nil
		case !kubeapi.SetBy(&node.ObjectMeta, kubeapi.FieldManager, "spec", "unschedulable"):
			return fmt.Errorf("node/%s was cordoned %w, and stays so; kubectl uncordon overrides that", s.name, wire.ErrForeign)
		}
		note = "node/" + s.name + " uncordoned"
		_, err = s.patch(ctx, fmt.Sprintf(`"resourceVersion":%q`, node.ResourceVersion), `"unschedulable":null`)
		return err
	})
	return note, err
}

var firstToReportStops = version.MajorMinor(1, 27)

func (s *nodeTarget) Predict(ctx context.Context, forecast *wire.Forecast) error {
	node, err := s.get(ctx)
	if err != nil {
		return err
	}
	forecast.SetClosed(node.Spec.Unschedulable)
	if kubelet, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && kubelet.LessThan(firstToReportStops) {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonUnverified, Subject: s.name, Message: fmt.Sprintf(
			"the kubelet of %s is %s; before 1.27 a kubelet reports no stop, so pods may stay unverified", s.name, node.Status.NodeInfo.KubeletVersion)})
	}
	host := DescribeHost(node)
	needsItsReport := len(forecast.Stops) > 0 || s.target.Kind.IsMachine()
	if host.Unreachable && !host.Fenced && needsItsReport {
		forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonNodeUnreachable, Subject: s.name,
			Message: s.name + " is unreachable, so nothing can say what runs there until it returns or is attested"})
	}
	return nil
}
