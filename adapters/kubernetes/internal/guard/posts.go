package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Each guarded node has a record: a finished pod, which needs no image, address or room. A tool that drains the node
// must evict it, and is refused. Tools that skip finished pods get one that has not finished, while their taint is on.

const (
	// guardsAnnotation names a guard pod's node, also before it is bound.
	guardsAnnotation = "allclear.io/guards"
	// failedPause is how long a guard pod that its kubelet has turned away is left, before another is tried.
	failedPause = 5 * time.Second
	// noImage is never pulled. A pod that waits for it has not finished, which is all that a tool looks at.
	noImage = "allclear-guard:none"
)

// WatchPosts implements port.Guardable.
func (g *Guard) WatchPosts(changed func(machine string)) { g.Roster.changed = changed }

// Posts implements port.Guardable.
func (g *Guard) Posts() []string {
	g.Roster.mu.RLock()
	defer g.Roster.mu.RUnlock()
	return g.Roster.names()
}

// Post implements port.Guardable.
func (g *Guard) Post(ctx context.Context, name string, isHeld func() (bool, error)) (err error) {
	owner := g.hook.Load()
	if owner == nil || !g.Roster.isListed() {
		return nil // it is called again when either changes
	}
	// The pods are read first. One that is released and evicted after that is then not made again.
	standing := g.Roster.guardsOf(name)
	node := g.Roster.node(name)
	guarded := node.guarded && g.Guard.Hold
	held := guarded
	if guarded && node.closed {
		held, err = isHeld()
		if err != nil {
			return err
		}
	}
	// A record stays through a release, which can be taken back. To a tool that asks again, one that has gone is a yes.
	mayStay := map[string]bool{pods.GuardRecord(name): guarded, pods.RunningGuard(name): held && node.skipsFinished}
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	isRunningGuard := func(pod guardPod) bool { return pod.name == pods.RunningGuard(name) }
	endsHoldOnWatchsWord := guarded && !node.closed && slices.ContainsFunc(standing, isRunningGuard)
	if endsHoldOnWatchsWord {
		closed, err := g.readsAsClosed(ctx, name)
		if closed || err != nil {
			return err // it is called again once the watch has caught up
		}
	}
	var faults []error
	for _, pod := range standing {
		turnedAway := pod.failed && time.Since(pod.madeAt) > failedPause
		if !mayStay[pod.name] || turnedAway {
			faults = append(faults, g.remove(ctx, pod))
		}
	}
	lacks := func(podName string) bool {
		return !slices.ContainsFunc(standing, func(pod guardPod) bool { return pod.name == podName && pod.bound })
	}
	if held && node.skipsFinished && lacks(pods.RunningGuard(name)) {
		faults = append(faults, g.makeRunning(ctx, name, owner.uid))
	}
	if held && lacks(pods.GuardRecord(name)) {
		faults = append(faults, g.makeRecord(ctx, name, owner.uid))
	}
	return errors.Join(faults...)
}

func (g *Guard) remove(ctx context.Context, pod guardPod) error {
	err := g.cluster.Client.CoreV1().Pods(pod.namespace).Delete(ctx, pod.name, *metav1.NewPreconditionDeleteOptions(string(pod.uid)))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (g *Guard) create(ctx context.Context, pod *corev1.Pod) error {
	_, err := g.cluster.Client.CoreV1().Pods(g.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// makeRecord finishes the pod before it binds it, so that no kubelet starts it. Each step may have been made already.
func (g *Guard) makeRecord(ctx context.Context, node string, owner types.UID) error {
	pod := g.podFor(pods.GuardRecord(node), node, owner)
	if err := g.create(ctx, pod); err != nil {
		return err
	}
	client := g.cluster.Client.CoreV1().Pods(g.Namespace)
	const finished = `{"status":{"phase":"Succeeded","message":"This record holds other tools' drains of its node. It never runs.",
		"containerStatuses":[{"name":"guard","state":{"terminated":{"exitCode":0,"reason":"Completed"}}}]}}`
	made, err := client.Patch(ctx, pod.Name, types.MergePatchType, []byte(finished), metav1.PatchOptions{}, "status")
	if err != nil || made.Spec.NodeName != "" {
		return err
	}
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: made.Name, UID: made.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	err = client.Bind(ctx, binding, metav1.CreateOptions{})
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (g *Guard) makeRunning(ctx context.Context, node string, owner types.UID) error {
	pod := g.podFor(pods.RunningGuard(node), node, owner)
	pod.Spec.NodeName = node
	// The cluster autoscaler would call off its scale-down for a new pod, unless that is a daemon's.
	pod.Annotations["cluster-autoscaler.kubernetes.io/daemonset-pod"] = "true"
	pod.Annotations["cluster-autoscaler.kubernetes.io/enable-ds-eviction"] = "true"
	return g.create(ctx, pod)
}

// podFor returns a pod that asks for nothing, passes the restricted security standard, and goes with the webhook.
// It does not tolerate a drain's taint, since Karpenter would then skip it.
func (g *Guard) podFor(name, node string, owner types.UID) *corev1.Pod {
	pull := corev1.PullIfNotPresent
	if g.Image == "" {
		pull = corev1.PullNever
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{"app.kubernetes.io/name": pods.GuardName},
			Annotations: map[string]string{guardsAnnotation: node},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "admissionregistration.k8s.io/v1", Kind: pods.GuardKind, Name: pods.GuardName, UID: owner, Controller: new(true),
			}},
		},
		Spec: corev1.PodSpec{
			SchedulerName:                 pods.GuardName, // there is none of that name
			Hostname:                      pods.GuardName,
			TerminationGracePeriodSeconds: new(int64(0)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}},
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "guard", Image: cmp.Or(g.Image, noImage), ImagePullPolicy: pull,
				// Given these, allclear's own image does nothing, and so does a shell.
				Env:   []corev1.EnvVar{{Name: port.GuardPodVariable, Value: "1"}},
				Stdin: true,
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}
