//go:build realcluster

package realcluster

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// pod is a pod that has started, with the life of its main container.
type pod struct {
	life
	name, uid, node string
}

func (p pod) container(name string) life { return life(p.node + "_" + p.uid + "_" + name) }

type podOption func(*corev1.PodTemplateSpec)

// held keeps the main container running after SIGTERM, until the test releases it.
func held(p *corev1.PodTemplateSpec) { p.Spec.Containers[0] = container("main", true) }

// withSidecar adds a native sidecar, which is held.
func withSidecar(p *corev1.PodTemplateSpec) {
	sidecar := container("sidecar", true)
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	p.Spec.InitContainers = append(p.Spec.InitContainers, sidecar)
}

func grace(seconds int64) podOption {
	return func(p *corev1.PodTemplateSpec) { p.Spec.TerminationGracePeriodSeconds = &seconds }
}

// boundTo bypasses the scheduler, and so a cordon. The empty name leaves the choice to the scheduler.
func boundTo(node string) podOption {
	return func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = node }
}

func container(name string, held bool) corev1.Container {
	field := func(path string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	return corev1.Container{
		Name:    name,
		Image:   "rig.test/busybox:1",
		Command: []string{"sh", "-c", lifeScript("/host", held)},
		Env: []corev1.EnvVar{
			{Name: "NODE", ValueFrom: field("spec.nodeName")},
			{Name: "POD_UID", ValueFrom: field("metadata.uid")},
			{Name: "LIFE", Value: "$(NODE)_$(POD_UID)_" + name},
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "host", MountPath: "/host"}},
	}
}

// template describes a pod labelled app=APP and bound to the first node. Its grace period outlasts
// the tests' patience, so no test passes merely because the kubelet killed it.
func template(app string, options ...podOption) corev1.PodTemplateSpec {
	p := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{
			NodeName:                      node1,
			TerminationGracePeriodSeconds: new(int64(300)),
			AutomountServiceAccountToken:  new(false),
			Containers:                    []corev1.Container{container("main", false)},
			Volumes: []corev1.Volume{{Name: "host", VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: rigPath("host")},
			}}},
		},
	}
	for _, option := range options {
		option(&p)
	}
	return p
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

// startPod starts a pod with no controller, so draining it takes --force.
func (k cluster) startPod(t *testing.T, name string, options ...podOption) pod {
	t.Helper()
	return k.awaitPod(t, name, k.createPod(t, name, options...).node)
}

// createPod is startPod without the wait.
func (k cluster) createPod(t *testing.T, name string, options ...podOption) pod {
	t.Helper()
	spec := template(name, options...)
	spec.Name = name
	created, err := k.api.CoreV1().Pods(namespace).Create(t.Context(),
		&corev1.Pod{ObjectMeta: spec.ObjectMeta, Spec: spec.Spec}, metav1.CreateOptions{})
	must(t, err)
	p := pod{name: name, uid: string(created.UID), node: spec.Spec.NodeName}
	p.life = p.container("main")
	return p
}

// awaitPod waits until a pod of that app is ready on that node.
func (k cluster) awaitPod(t *testing.T, app, node string) pod {
	t.Helper()
	var found pod
	await(t, app+" to run on "+node, func() bool {
		return slices.ContainsFunc(k.pods(t, "app="+app), func(p corev1.Pod) bool {
			found = pod{name: p.Name, uid: string(p.UID), node: p.Spec.NodeName}
			found.life = found.container("main")
			ready := slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
			return found.node == node && ready && found.started()
		})
	})
	return found
}

func (k cluster) pods(t *testing.T, labels string) []corev1.Pod {
	t.Helper()
	list, err := k.api.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: labels})
	must(t, err)
	return list.Items
}

// record returns what the API server has for a pod, or nil.
func (k cluster) record(t *testing.T, p pod) *corev1.Pod {
	t.Helper()
	for _, record := range k.pods(t, "") {
		if string(record.UID) == p.uid {
			return &record
		}
	}
	return nil
}

// forceDelete removes the record of a pod that was asked to stop. Its process keeps its grace period.
func (k cluster) forceDelete(t *testing.T, p pod) {
	t.Helper()
	await(t, p.name+" to get SIGTERM", p.asked)
	must(t, k.api.CoreV1().Pods(namespace).Delete(t.Context(), p.name, *metav1.NewDeleteOptions(0)))
}

// protect gives an app a budget, named after it, that keeps one pod available.
func (k cluster) protect(t *testing.T, app string) {
	t.Helper()
	budgets := k.api.PolicyV1().PodDisruptionBudgets(namespace)
	_, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app + "-budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector(app), MinAvailable: new(intstr.FromInt32(1))},
	}, metav1.CreateOptions{})
	must(t, err)
	await(t, "the budget to be counted", func() bool {
		budget, err := budgets.Get(t.Context(), app+"-budget", metav1.GetOptions{})
		return err == nil && budget.Status.CurrentHealthy > 0
	})
}
