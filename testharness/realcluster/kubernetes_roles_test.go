//go:build realcluster

package realcluster

import (
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"
)

// underRoles returns the KUBECONFIG variable of an account with only those shipped roles. Any request of
// it that the API server forbids fails the test, also one that allclear would do without.
func (k cluster) underRoles(t *testing.T, roles ...string) string {
	t.Helper()
	k.applyShippedRoles(t)
	k.account(t, "shipped", roles...)
	token := strings.TrimSpace(k.kubectl(t, "create", "token", "shipped"))
	return k.through(t, func(proxy *httputil.ReverseProxy) {
		onRequest(proxy, func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) })
		proxy.ModifyResponse = func(r *http.Response) error {
			if r.StatusCode == http.StatusForbidden {
				t.Errorf("the shipped roles forbid %s %s", r.Request.Method, r.Request.URL)
			}
			return nil
		}
	})
}

func TestEachFeatureUnderTheShippedRoles(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		a := newAllclear(t, k.underRoles(t, "allclear", "allclear-node-check", "allclear-workloads"))
		k.kubectl(t, "cordon", node2)
		k.createDeployment(t, "web")
		k.createStatefulSet(t, "db")
		k.createDaemonSet(t, "agent")
		pods := []pod{k.awaitPod(t, "web", node1), k.awaitPod(t, "db", node1), k.awaitPod(t, "agent", node1)}
		k.kubectl(t, "uncordon", node2)

		a.run(t, 0, "check", target1)
		v := a.drain(t, target1, "--wait-replacements", "--require-node-check", "--evict-daemonsets").ends(t, exitComplete)
		requireClear(t, v, "confirmed", pods...)
		a.run(t, 0, "restore", target1)
		for _, workload := range []string{"deployment/web", "statefulset/db"} {
			a.run(t, 0, "drain", workload, "-n", namespace, "--wait-volumes")
			a.run(t, 0, "restore", workload, "-n", namespace)
		}
		a.run(t, 0, "drain", target1, target2, "--restore", "--disable-eviction", "--wait-replacements=false")
	}, "NODES=2")
}
