package replicas

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubetest"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

type records = []runtime.Object

// tryFacts reads those of a pod on the closed node "n".
func tryFacts(t *testing.T, pod *corev1.Pod, others records, denied ...string) (events.Replicas, error) {
	cluster := kubetest.Cluster(append(others, pod), denied...)
	reading := listedSources(t.Context(), cluster).look("n")
	return reading.Of(t.Context(), pods.Track(pod, pods.Rules{OnNode: true}.Describe(pod, false, events.Workload{})))
}

func factsOf(t *testing.T, pod *corev1.Pod, others records) events.Replicas {
	t.Helper()
	facts, err := tryFacts(t, pod, others)
	if err != nil {
		t.Fatal(err)
	}
	return facts
}

func web(replicas int32, strategy appsv1.DeploymentStrategy, more ...runtime.Object) records {
	deployment, set := kubetest.Deployment(replicas)
	deployment.Spec.Strategy = strategy
	return append(more, deployment, set)
}

var rolling appsv1.DeploymentStrategy

func surging(by intstr.IntOrString) appsv1.DeploymentStrategy {
	return appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: &by}}
}

func claim(modes ...corev1.PersistentVolumeAccessMode) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: kubetest.Meta("data"), Spec: corev1.PersistentVolumeClaimSpec{AccessModes: modes}}
}

func node(name string, cordoned bool, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Unschedulable: cordoned, Taints: taints}}
}

func TestWhetherAReplacementCanStartFirst(t *testing.T) {
	plain := kubetest.Pod("p", "n")
	claiming := kubetest.Pod("p", "n", kubetest.Claiming("data"))
	for name, c := range map[string]struct {
		pod     *corev1.Pod
		cluster records
		surge   int
		single  string
		gone    bool
	}{
		"the default rounds up": {pod: plain, cluster: web(5, rolling), surge: 2},
		"a number":              {pod: plain, cluster: web(1, surging(intstr.FromInt32(3))), surge: 3},
		"no surge":              {pod: plain, cluster: web(1, surging(intstr.FromInt32(0))), single: "maxSurge: 0"},
		"Recreate":              {pod: plain, cluster: web(1, appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}), single: "Recreate"},
		"a StatefulSet":         {pod: kubetest.Pod("p", "n", kubetest.OwnedBy("StatefulSet")), single: "StatefulSet"},
		"another controller":    {pod: kubetest.Pod("p", "n", kubetest.OwnedBy("Rollout")), single: "only a Deployment"},
		"an exclusive volume":   {pod: claiming, cluster: web(1, rolling, claim(corev1.ReadWriteOnce)), single: "ReadWriteOnce"},
		"a shared volume":       {pod: claiming, cluster: web(1, rolling, claim(corev1.ReadWriteMany)), surge: 1},
		"a read-only volume":    {pod: claiming, cluster: web(1, rolling, claim(corev1.ReadOnlyMany)), surge: 1},
		"a pruned ReplicaSet":   {pod: plain, cluster: web(1, rolling)[:1], surge: 1},
		"scaled to zero":        {pod: plain, cluster: web(0, surging(intstr.FromInt32(1))), surge: 1, gone: true},
		"a deleted Deployment":  {pod: plain, gone: true},
	} {
		facts := factsOf(t, c.pod, c.cluster)
		explained := strings.Contains(facts.Single, c.single) && (facts.Single == "") == (c.single == "")
		if facts.Surge != c.surge || facts.Gone != c.gone || !explained {
			t.Errorf("%s: got %+v", name, facts)
		}
	}
}

func TestOnlyAReadyPeerOnAnOpenNodeServesElsewhere(t *testing.T) {
	drainTaint := corev1.Taint{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule}
	for name, c := range map[string]struct {
		cluster   records
		elsewhere bool
		trouble   string
	}{
		"alone":               {},
		"on an open node":     {cluster: records{kubetest.Pod("peer", "m"), node("m", false)}, elsewhere: true},
		"on the same node":    {cluster: records{kubetest.Pod("peer", "n")}},
		"on a cordoned node":  {cluster: records{kubetest.Pod("peer", "m"), node("m", true)}},
		"on a tainted node":   {cluster: records{kubetest.Pod("peer", "m"), node("m", false, drainTaint)}},
		"on a deleted node":   {cluster: records{kubetest.Pod("peer", "m")}},
		"asked to stop":       {cluster: records{kubetest.Pod("peer", "m", kubetest.AskedAt(time.Now())), node("m", false)}},
		"of some other owner": {cluster: records{kubetest.Pod("peer", "m", kubetest.OwnedBy("StatefulSet")), node("m", false)}},
		"unschedulable":       {cluster: records{kubetest.Pod("peer", "", kubetest.Unschedulable)}, trouble: "peer cannot be scheduled: no room"},
	} {
		facts := factsOf(t, kubetest.Pod("p", "n"), web(2, rolling, c.cluster...))
		if !facts.Serving || facts.Elsewhere != c.elsewhere || facts.Trouble != c.trouble {
			t.Errorf("%s: got %+v", name, facts)
		}
	}
}

func TestWhatABudgetAsksOfAGentleDrain(t *testing.T) {
	type status = policyv1.PodDisruptionBudgetStatus
	for name, c := range map[string]struct {
		maxUnavailable               int32
		status                       status
		named, asksFirst, wantsSpare bool
	}{
		"it has room":             {maxUnavailable: 1, status: status{DisruptionsAllowed: 1}},
		"it needs every pod":      {maxUnavailable: 1, status: status{CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}, named: true, wantsSpare: true},
		"it awaits a sick pod":    {maxUnavailable: 1, status: status{CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 2}, named: true},
		"it never allows one":     {status: status{CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}, named: true, asksFirst: true},
		"a spare has got past it": {status: status{DisruptionsAllowed: 1}, named: true, asksFirst: true},
	} {
		budget := &pods.Budget{ObjectMeta: kubetest.Meta("b"), Status: c.status}
		budget.Spec = policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}, MaxUnavailable: new(intstr.FromInt32(c.maxUnavailable))}
		facts := factsOf(t, kubetest.Pod("p", "n"), web(1, rolling, budget))
		if (facts.Budget == "shop/b") != c.named || facts.AsksFirst != c.asksFirst || facts.WantsSpare != c.wantsSpare {
			t.Errorf("%s: got %+v", name, facts)
		}
	}
}

func TestADeniedRightIsAFaultAndNoFact(t *testing.T) {
	for _, resource := range []string{"replicasets", "deployments", "persistentvolumeclaims", "pods", "nodes", "poddisruptionbudgets"} {
		cluster := web(2, rolling, claim(corev1.ReadWriteMany), kubetest.Pod("peer", "m", kubetest.Unready), node("m", false))
		if _, err := tryFacts(t, kubetest.Pod("p", "n", kubetest.Claiming("data")), cluster, resource); !apierrors.IsForbidden(err) {
			t.Errorf("without %s: error %v", resource, err)
		}
	}
}

// onNode admits the pods of the node "n".
type onNode struct{}

func (onNode) Scope() watching.Scope { return watching.Scope{} }
func (onNode) Listed(uint64)         {}
func (onNode) Admits(_ context.Context, pod *corev1.Pod) (bool, error) {
	return pod.Spec.NodeName == "n", nil
}

func TestTheLastReadyReplicaIsReportedOnceAsAnOutage(t *testing.T) {
	asked := kubetest.AskedAt(time.Now())
	evicted := kubetest.Pod("p", "n", asked)
	for name, c := range map[string]struct {
		cluster records
		// cached is what a service's cache says of a ready pod, if there is such a cache.
		cached       *bool
		scaledToZero bool
		want         []string
	}{
		"its owner wants none":        {cluster: records{evicted}, scaledToZero: true},
		"it was the only one":         {cluster: records{evicted}, want: []string{"p"}},
		"its peer is not ready":       {cluster: records{evicted, kubetest.Pod("peer", "m", kubetest.Unready)}, want: []string{"p"}},
		"its peer is leaving too":     {cluster: records{evicted, kubetest.Pod("peer", "m", asked)}, want: []string{"p"}},
		"its peer serves":             {cluster: records{evicted, kubetest.Pod("peer", "m")}},
		"its peer here still serves":  {cluster: records{evicted, kubetest.Pod("peer", "n")}},
		"it did not serve":            {cluster: records{kubetest.Pod("p", "n", asked, kubetest.Unready)}},
		"the cache knows a ready one": {cluster: records{evicted}, cached: new(true)},
		"the cache knows of none":     {cluster: records{evicted}, cached: new(false), want: []string{"p"}},
	} {
		replicas := int32(2)
		if c.scaledToZero {
			replicas = 0
		}
		cluster := kubetest.Cluster(web(replicas, rolling, c.cluster...))
		tracker := pods.NewTracker(fsm.Memory{}, func(...events.Event) {})
		if err := pods.NewWatch(cluster, onNode{}, tracker, 0).List(t.Context()); err != nil {
			t.Fatal(err)
		}
		outages := Outages{Cluster: cluster, Tracker: tracker, Ready: func(string) (ready, known bool) {
			return c.cached != nil && *c.cached, c.cached != nil
		}}
		var got []string
		for range 2 {
			outages.Report(t.Context(), func(observations ...events.Event) { got = append(got, observations[0].Outage) })
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: reported %v, want %v", name, got, c.want)
		}
	}
}

func TestWhatKeepsAReplacementFromHelping(t *testing.T) {
	onHash := metav1.LabelSelector{MatchLabels: map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "abc"}}
	onOtherHash := map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "other"}
	quotaOf := func(used int64, scopes ...corev1.ResourceQuotaScope) *corev1.ResourceQuota {
		count := func(n int64) corev1.ResourceList { return corev1.ResourceList{"pods": *resource.NewQuantity(n, "")} }
		return &corev1.ResourceQuota{ObjectMeta: kubetest.Meta("q"), Spec: corev1.ResourceQuotaSpec{Scopes: scopes}, Status: corev1.ResourceQuotaStatus{Hard: count(2), Used: count(used)}}
	}
	inZone := func(name, zone string) *corev1.Node {
		n := node(name, false)
		n.Labels = map[string]string{"zone": zone}
		n.Status.Allocatable = corev1.ResourceList{"pods": resource.MustParse("9")}
		return n
	}
	apart := func(pod *corev1.Pod) {
		pod.ManagedFields = make([]metav1.ManagedFieldsEntry, 1)
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: "zone", LabelSelector: &onHash}},
		}}
	}
	claiming := func(claim corev1.PodResourceClaim) kubetest.Trait {
		return func(pod *corev1.Pod) { pod.Spec.ResourceClaims = []corev1.PodResourceClaim{claim} }
	}
	admitted := networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &onHash}}}}}
	for name, c := range map[string]struct {
		traits  []kubetest.Trait
		cluster records
		single  string
	}{
		"a Service on the hash":   {cluster: records{&corev1.Service{ObjectMeta: kubetest.Meta("s"), Spec: corev1.ServiceSpec{Selector: onHash.MatchLabels}}}, single: "Service s"},
		"one on another hash":     {cluster: records{&corev1.Service{ObjectMeta: kubetest.Meta("s"), Spec: corev1.ServiceSpec{Selector: onOtherHash}}}},
		"a budget on the hash":    {cluster: records{&pods.Budget{ObjectMeta: kubetest.Meta("b"), Spec: policyv1.PodDisruptionBudgetSpec{Selector: &onHash}}}, single: "budget b"},
		"a policy that admits it": {cluster: records{&networkingv1.NetworkPolicy{ObjectMeta: kubetest.Meta("n"), Spec: admitted}}, single: "NetworkPolicy n"},
		"a full quota":            {cluster: records{quotaOf(2)}, single: "ResourceQuota q"},
		"a quota with room":       {cluster: records{quotaOf(1)}},
		"a quota of other pods":   {cluster: records{quotaOf(2, corev1.ResourceQuotaScopeTerminating)}},
		"a quota that is freeing": {cluster: records{quotaOf(2), kubetest.Pod("old", "m", kubetest.AskedAt(time.Now()))}},
		"a named ResourceClaim":   {traits: []kubetest.Trait{claiming(corev1.PodResourceClaim{ResourceClaimName: new("gpu")})}, single: "ResourceClaim gpu"},
		"a claim from a template": {traits: []kubetest.Trait{claiming(corev1.PodResourceClaim{ResourceClaimTemplateName: new("gpu")})}},
		"only its own zone":       {traits: []kubetest.Trait{apart}, cluster: records{inZone("n", "a"), inZone("m", "a")}, single: "anti-affinity"},
		"another zone":            {traits: []kubetest.Trait{apart}, cluster: records{inZone("n", "a"), inZone("m", "b")}},
		"no place in either case": {traits: []kubetest.Trait{apart}, cluster: records{inZone("n", "a")}},
	} {
		facts := factsOf(t, kubetest.Pod("p", "n", c.traits...), web(1, rolling, c.cluster...))
		if !strings.Contains(facts.Single, c.single) || (facts.Surge == 0) != (c.single != "") {
			t.Errorf("%s: got %+v", name, facts)
		}
	}
}

func TestAnOptionalRightIsNamedAndNoFault(t *testing.T) {
	facts, err := tryFacts(t, kubetest.Pod("p", "n"), web(1, rolling), "services", "resourcequotas")
	if err != nil || facts.Surge != 1 || facts.Unread != "services, resourcequotas" {
		t.Errorf("got %+v, %v", facts, err)
	}
}
