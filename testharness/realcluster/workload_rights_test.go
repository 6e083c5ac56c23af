//go:build realcluster

package realcluster

import (
	"os/exec"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// namespaceAccount makes an account with the documented rights in one namespace and none outside it,
// and returns its KUBECONFIG variable.
func (k cluster) namespaceAccount(t *testing.T, name string) string {
	t.Helper()
	rule := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	_, err := k.api.RbacV1().Roles(namespace).Create(t.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Rules: []rbacv1.PolicyRule{
			rule("apps", "deployments", "get", "list", "watch", "patch"),
			rule("apps", "replicasets", "list", "watch"),
			rule("", "pods", "list", "watch"),
			rule("", "pods/eviction", "create"),
		},
	}, metav1.CreateOptions{})
	must(t, err)
	k.kubectl(t, "create", "serviceaccount", name)
	k.kubectl(t, "create", "rolebinding", name, "--role", name, "--serviceaccount", namespace+":"+name)
	await(t, "the binding to take effect", func() bool {
		return exec.Command("kubectl", "-n", namespace, "get", "pods", "--as", "system:serviceaccount:"+namespace+":"+name).Run() == nil
	})
	token := strings.TrimSpace(k.kubectl(t, "create", "token", name))
	return k.kubeconfig(t, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Token = token })
}

func oneNamespacesRights(t *testing.T, k cluster, app string) {
	target := k.createWorkload(t, "deployment", app)
	a := newTenant(t, k.namespaceAccount(t, app))
	first := k.nextPod(t, app)

	k.roll(t, target)
	requireStopped(t, a.waitOld(t, target).finish(t, first), "deployment-old", app, first)

	second := k.nextPod(t, app, first)
	requireStopped(t, a.drain(t, "pod/"+second.name).finish(t, second), "pod", second.name, second)

	third := k.nextPod(t, app, first, second)
	requireStopped(t, a.drain(t, target).finish(t, third), "deployment", app, third)
	a.run(t, 0, "restore", target)
	equal(t, "the replicas", k.replicas(t, target), "1")
}
