//go:build realcluster

package realcluster

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func (k cluster) applyShippedRoles(t *testing.T) {
	t.Helper()
	k.kubectl(t, "apply", "-f", "../../deploy/rbac.yaml")
}

// account makes a service account with only those cluster roles, and returns its KUBECONFIG variable.
func (k cluster) account(t *testing.T, name string, roles ...string) string {
	t.Helper()
	k.kubectl(t, "create", "serviceaccount", name)
	for _, role := range roles {
		k.kubectl(t, "create", "clusterrolebinding", name+"-"+role, "--clusterrole", role, "--serviceaccount", namespace+":"+name)
	}
	// The authorizer learns of bindings through a watch. Every account here may read kube-system.
	await(t, "the binding to take effect", func() bool {
		return exec.Command("kubectl", "get", "namespace", "kube-system", "--as", "system:serviceaccount:"+namespace+":"+name).Run() == nil
	})
	token := strings.TrimSpace(k.kubectl(t, "create", "token", name))
	return k.kubeconfig(t, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Token = token })
}

// accountWithout makes an account that has the shipped role less one right.
func (k cluster) accountWithout(t *testing.T, verb, resource string) string {
	t.Helper()
	shipped, err := k.api.RbacV1().ClusterRoles().Get(t.Context(), "allclear", metav1.GetOptions{})
	must(t, err)
	name := "no-" + verb + "-" + strings.ReplaceAll(resource, "/", "-")
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, rule := range shipped.Rules {
		if slices.Contains(rule.Resources, resource) {
			rule.Verbs = slices.DeleteFunc(rule.Verbs, func(v string) bool { return v == verb })
		}
		if len(rule.Verbs) > 0 {
			role.Rules = append(role.Rules, rule)
		}
	}
	_, err = k.api.RbacV1().ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{})
	must(t, err)
	return k.account(t, name, name)
}
