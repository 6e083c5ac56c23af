//go:build realcluster

package realcluster

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ownLevel gives an account a priority level of its own, so that the API server counts its requests, and can refuse them all.
func (k cluster) ownLevel(t *testing.T, account string) (setShares func(int)) {
	t.Helper()
	levels, meta, all := k.api.FlowcontrolV1().PriorityLevelConfigurations(), metav1.ObjectMeta{Name: account}, []string{"*"}
	_, err := levels.Create(t.Context(), &flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: meta, Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
		Type: flowcontrolv1.PriorityLevelEnablementLimited,
		Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			BorrowingLimitPercent: new(int32(0)), LimitResponse: flowcontrolv1.LimitResponse{Type: flowcontrolv1.LimitResponseTypeReject},
		},
	}}, metav1.CreateOptions{})
	must(t, err)
	_, err = k.api.FlowcontrolV1().FlowSchemas().Create(t.Context(), &flowcontrolv1.FlowSchema{ObjectMeta: meta, Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: account},
		Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
			Subjects: []flowcontrolv1.Subject{{
				Kind: flowcontrolv1.SubjectKindServiceAccount, ServiceAccount: &flowcontrolv1.ServiceAccountSubject{Namespace: namespace, Name: account},
			}},
			ResourceRules: []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
		}},
	}}, metav1.CreateOptions{})
	must(t, err)
	return func(shares int) {
		t.Helper()
		_, err := levels.Patch(t.Context(), account, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"limited":{"nominalConcurrencyShares":%d}}}`, shares), metav1.PatchOptions{})
		must(t, err)
		await(t, "the shares to take effect", func() bool {
			return k.serverCount(t, "apiserver_flowcontrol_current_limit_seats", `priority_level="`+account+`"`) > 0 == (shares > 0)
		})
	}
}

// holdLastSeat sends a request whose body never ends. Even a level without shares serves one request at a time.
func (k cluster) holdLastSeat(t *testing.T, account string) (release func() error) {
	t.Helper()
	body, writer := io.Pipe()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://127.0.0.1/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body)
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(k.kubectl(t, "create", "token", account)))
	go func() {
		if response, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}).RoundTrip(request); err == nil {
			response.Body.Close()
		}
	}()
	await(t, "the seat to be taken", func() bool {
		return k.serverCount(t, "apiserver_flowcontrol_current_executing_requests", `priority_level="`+account+`"`) == 1
	})
	return writer.Close
}

func TestTheCeilingAndRetryAfterSlowDrainsDownAndEndThemAll(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		const ceiling, drains = 20, 8
		k.applyShippedRoles(t)
		setShares := k.ownLevel(t, "paced")
		r := newReplica(newAllclear(t, k.account(t, "paced", "allclear")), 0, "--max-requests", fmt.Sprint(ceiling)).launch(t)
		count := func(fate string) int {
			return k.serverCount(t, "apiserver_flowcontrol_"+fate+"_requests_total", `priority_level="paced"`)
		}
		var pods []pod
		for i := range drains {
			node := k.playNode(t, fmt.Sprint("paced-", i))
			pods = append(pods, k.playPod(t, node, node))
		}

		began, before := time.Now(), count("dispatched")
		k.kubectl(t, "taint", "nodes", "--all", karpenterTaint)
		await(t, "two seconds' worth of requests", func() bool { return count("dispatched")-before >= 2*ceiling })
		if took := time.Since(began); took < 1500*time.Millisecond {
			t.Fatalf("they took %s", took)
		}
		for _, p := range pods {
			k.evict(t, p)
			r.reports(t, p.node, 1, p.uid, "stopping")
		}

		release := k.holdLastSeat(t, "paced")
		setShares(0)
		for _, p := range pods {
			k.playExit(t, p)
		}
		await(t, "a refusal", func() bool { return count("rejected") > 0 })
		began, before = time.Now(), count("rejected")
		await(t, "four more", func() bool { return count("rejected") >= before+4 })
		if took := time.Since(began); took < time.Second {
			t.Fatalf("they came within %s, although each said to wait a second or more", took)
		}
		for _, p := range pods {
			if v := r.drains(t, p.node)[0]; !v.open() {
				t.Fatalf("%s is %s without a final read", p.node, v.State)
			}
		}
		must(t, release())
		setShares(30)
		for _, p := range pods {
			r.completes(t, p.node, 1)
		}
	}, "NODES=0")
}

func TestASpentBudgetIsWaitedForWithoutEvictions(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		const count = 5
		node := k.playOneNode(t)
		var pods []pod
		for i := range count {
			pods = append(pods, k.playReadyPod(t, fmt.Sprint("web-", i), node, ownedBy("web"), func(p *corev1.PodTemplateSpec) { p.Labels["app"] = "web" }))
		}
		k.playBudget(t, "web", "web", count, count, count+1)
		tries := func() int {
			return k.serverCount(t, "apiserver_request_total", `code="429"[^}]*subresource="eviction"`)
		}
		d := newAllclear(t).drain(t, "node/"+node)
		d.blockedBy(t, "DisruptionBudget")
		began := time.Now()
		await(t, "a second round to be due", func() bool { return time.Since(began) > 7*time.Second })
		if sent := tries(); sent < count || sent > 2*count {
			t.Fatalf("%d evictions were refused", sent)
		}
		k.kubectl(t, "patch", "pdb", "web", "--subresource=status", "--type=merge", "-p", `{"status":{"currentHealthy":10,"expectedPods":10,"disruptionsAllowed":5}}`)
		for _, p := range pods {
			k.playEviction(t, p)
		}
		d.ends(t, exitComplete)
	}, "NODES=0")
}

func TestCommandsWaitOutALowCeiling(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		a := newAllclear(t).serve(t, "--allow-drain", "--notice=false", "--max-requests", "4")
		var drains []drain
		for i := range 5 { // their checks alone take longer than a command waits in silence
			drains = append(drains, a.drain(t, "node/"+k.playNode(t, fmt.Sprint("queued-", i))))
		}
		for _, d := range drains {
			d.ends(t, exitComplete)
		}
	}, "NODES=0")
}
