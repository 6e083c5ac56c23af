//go:build realcluster

package realcluster

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Each controller here runs one pod, placed by the scheduler unless an option binds it.

func scheduled(options []podOption) []podOption { return append([]podOption{boundTo("")}, options...) }

func (k cluster) createDeployment(t *testing.T, app string, options ...podOption) {
	t.Helper()
	_, err := k.api.AppsV1().Deployments(namespace).Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.DeploymentSpec{Selector: selector(app), Template: template(app, scheduled(options)...)},
	}, metav1.CreateOptions{})
	must(t, err)
}

func (k cluster) createStatefulSet(t *testing.T, app string, options ...podOption) {
	t.Helper()
	_, err := k.api.AppsV1().StatefulSets(namespace).Create(t.Context(), &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.StatefulSetSpec{Selector: selector(app), Template: template(app, scheduled(options)...)},
	}, metav1.CreateOptions{})
	must(t, err)
}

func (k cluster) createDaemonSet(t *testing.T, app string, options ...podOption) {
	t.Helper()
	_, err := k.api.AppsV1().DaemonSets(namespace).Create(t.Context(), &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.DaemonSetSpec{Selector: selector(app), Template: template(app, scheduled(options)...)},
	}, metav1.CreateOptions{})
	must(t, err)
}
