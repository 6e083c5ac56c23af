package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

// nodeScope is a node's pods, or those of them that match a selector.
type nodeScope struct {
	client                clientset.Interface
	target                events.Target
	name, uid             string
	selector              labels.Selector
	acting, evictsDaemons bool
	// cordonedAt is the first revision at which the node was seen cordoned.
	cordonedAt atomic.Uint64
}

func newNodeScope(client clientset.Interface, opened events.Opened) (*nodeScope, error) {
	selector, err := labels.Parse(opened.Target.Selector)
	return &nodeScope{
		client: client, target: opened.Target, name: cmp.Or(opened.Target.Node, opened.Target.Name), uid: opened.UID,
		selector: selector, acting: opened.Policy.Act, evictsDaemons: opened.Policy.EvictDaemons,
	}, err
}

func (s *nodeScope) get(ctx context.Context) (*corev1.Node, error) {
	return s.client.CoreV1().Nodes().Get(ctx, s.name, metav1.GetOptions{})
}

func (s *nodeScope) identify(ctx context.Context) (port.Resolved, error) {
	node, err := s.get(ctx)
	if err != nil {
		return port.Resolved{}, err
	}
	return port.Resolved{Target: s.target, UID: string(node.UID)}, nil
}

func (s *nodeScope) rights() []right {
	rights := []right{{verb: "list", resource: "nodes", name: s.name}, {verb: "watch", resource: "nodes", name: s.name}}
	if s.acting {
		rights = append(rights, right{verb: "patch", resource: "nodes", name: s.name})
	}
	return rights
}

func (s *nodeScope) evicts() bool { return true }

func (s *nodeScope) pods() (string, string) {
	return metav1.NamespaceAll, fields.OneTermEqualSelector("spec.nodeName", s.name).String()
}

func (s *nodeScope) admits(_ context.Context, pod *corev1.Pod) (bool, error) {
	return s.selector.Matches(labels.Set(pod.Labels)), nil
}

func (s *nodeScope) read(ctx context.Context) ([]events.Event, error) {
	return readOne(ctx, listerOf[*corev1.Node](s.client.CoreV1().Nodes(), byName(s.name)), s.observe)
}

func (s *nodeScope) follow(ctx context.Context, w *watcher) {
	followOne(ctx, listerOf[*corev1.Node](s.client.CoreV1().Nodes(), byName(s.name)), w.health(targetFeed), func(node *corev1.Node, rev uint64) {
		if node == nil || string(node.UID) != s.uid {
			w.awaitPodWatch(ctx)
		}
		w.reportTarget(s.observe(node, rev)...)
	})
}

// observe describes the node, which is nil once it has been deleted.
func (s *nodeScope) observe(node *corev1.Node, rev uint64) []events.Event {
	if node == nil || string(node.UID) != s.uid {
		state := events.TargetState{Rev: rev, Closed: true, Gone: true, Detail: "the node was deleted"}
		if node != nil {
			// An all-clear under this name would be read as one for the new machine.
			state.Abandoned, state.Detail = true, "the node was replaced by another of the same name"
		}
		return []events.Event{port.Target(state), port.Host(events.Host{Name: s.name, UID: s.uid, Rev: rev, Unreachable: true})}
	}
	mark := drainMark(node)
	state := events.TargetState{Rev: rev, Tool: mark.tool}
	switch cordonedAt := s.cordonedAt.Load(); {
	case node.Spec.Unschedulable && s.evictsDaemons && !slices.ContainsFunc(node.Spec.Taints, isDaemonTaint):
		state.Closing, state.Detail = true, "the node lacks the taint "+daemonTaint+", which keeps DaemonSet pods away"
	case node.Spec.Unschedulable:
		state.Closed = true
		s.cordonedAt.CompareAndSwap(0, rev)
	case mark.tainted && !s.acting:
		state.Closed = true
	case mark.tainted && (cordonedAt == 0 || rev < cordonedAt):
		// Its tool can take the taint back, so allclear's own drain cordons as well.
		state.Closing, state.Detail = true, "the node has a drain taint, and is about to be cordoned"
	default:
		state.Detail = "the node is not cordoned"
	}
	return []events.Event{port.Target(state), port.Host(describeHost(node))}
}

func describeHost(node *corev1.Node) events.Host {
	host := events.Host{Name: node.Name, UID: string(node.UID), Rev: revision(node.ResourceVersion), BootID: node.Status.NodeInfo.BootID}
	// A node that reports itself not ready is still heard from.
	host.Unreachable = readiness(node).Status == corev1.ConditionUnknown
	for _, taint := range node.Spec.Taints {
		host.Fenced = host.Fenced || taint.Key == corev1.TaintNodeOutOfService
	}
	return host
}

func readiness(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// daemonTaint keeps DaemonSet pods away, which tolerate a cordon.
const daemonTaint = "allclear.io/draining"

func isDaemonTaint(taint corev1.Taint) bool { return taint.Key == daemonTaint }

// patch changes the spec, on a condition about the metadata.
func (s *nodeScope) patch(ctx context.Context, condition, spec string) (*corev1.Node, error) {
	patch := fmt.Appendf(nil, `{"metadata":{%s},"spec":{%s}}`, condition, spec)
	return s.client.CoreV1().Nodes().Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
}

// setDaemonTaint replaces the whole list, which is the only way to patch it.
func (s *nodeScope) setDaemonTaint(ctx context.Context, wanted bool, confirm func(context.Context) error) error {
	return onConflictRetry(func() error {
		node, err := s.get(ctx)
		if err != nil || string(node.UID) != s.uid || slices.ContainsFunc(node.Spec.Taints, isDaemonTaint) == wanted {
			return err
		}
		taints := slices.DeleteFunc(node.Spec.Taints, isDaemonTaint)
		if wanted {
			taints = append(taints, corev1.Taint{Key: daemonTaint, Effect: corev1.TaintEffectNoSchedule})
		}
		list, err := json.Marshal(taints)
		if err = cmp.Or(err, confirm(ctx)); err == nil {
			_, err = s.patch(ctx, fmt.Sprintf(`"resourceVersion":%q`, node.ResourceVersion), `"taints":`+string(list))
		}
		return err
	})
}

func (s *nodeScope) close(ctx context.Context, confirm func(context.Context) error) ([]events.Event, error) {
	if s.evictsDaemons {
		if err := s.setDaemonTaint(ctx, true, confirm); err != nil {
			return nil, fmt.Errorf("tainting the node: %w", err)
		}
	}
	if err := confirm(ctx); err != nil {
		return nil, err
	}
	node, err := s.patch(ctx, fmt.Sprintf(`"uid":%q`, s.uid), `"unschedulable":true`)
	if err != nil {
		return nil, fmt.Errorf("cordoning the node: %w", err)
	}
	return s.observe(node, revision(node.ResourceVersion)), nil
}

// restore goes by the field's manager. An annotation would outlive an uncordon by hand, and then
// claim the next person's cordon.
func (s *nodeScope) restore(ctx context.Context) (note string, err error) {
	if err := s.setDaemonTaint(ctx, false, context.Context.Err); err != nil {
		return "", err
	}
	err = onConflictRetry(func() error {
		node, err := s.get(ctx)
		switch {
		case err != nil:
			return err
		case !node.Spec.Unschedulable:
			note = "node/" + s.name + " is not cordoned; nothing to undo"
			return nil
		case !setBy(&node.ObjectMeta, fieldManager, "spec", "unschedulable"):
			return fmt.Errorf("node/%s was cordoned by something other than allclear, and stays so; kubectl uncordon overrides that", s.name)
		}
		note = "node/" + s.name + " uncordoned"
		_, err = s.patch(ctx, fmt.Sprintf(`"resourceVersion":%q`, node.ResourceVersion), `"unschedulable":null`)
		return err
	})
	return note, err
}

func (s *nodeScope) predict(ctx context.Context, forecast *wire.Forecast) error {
	node, err := s.get(ctx)
	if err != nil {
		return err
	}
	if host := describeHost(node); host.Unreachable && !host.Fenced && (len(forecast.Stops) > 0 || s.target.Kind.IsMachine()) {
		forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonNodeUnreachable, Subject: s.name,
			Message: s.name + " is unreachable, so nothing can say what runs there until it returns or is attested"})
	}
	return nil
}
