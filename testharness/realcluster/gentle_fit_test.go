//go:build realcluster

package realcluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

// seededCluster is a few nodes with no kubelet, and pods with every constraint that check models.
type seededCluster struct {
	cluster
	*rand.Rand
	t    *testing.T
	name string
}

func (s seededCluster) chance(percent int) bool { return s.IntN(100) < percent }

func (s seededCluster) zone() string { return fmt.Sprint("z", s.IntN(3)) }

func (s seededCluster) addNode(name string) {
	node, err := s.api.CoreV1().Nodes().Create(s.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"host": name, "zone": s.zone(), "disk": fmt.Sprint(s.chance(70))}},
		Status: corev1.NodeStatus{Capacity: corev1.ResourceList{
			"cpu": *resource.NewQuantity(int64(2+s.IntN(5)), ""), "memory": *resource.NewQuantity(int64(4+s.IntN(8))<<30, ""), "pods": resource.MustParse("8"),
		}},
	}, metav1.CreateOptions{})
	must(s.t, err)
	if node.Spec.Taints = nil; s.chance(15) {
		node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	}
	_, err = s.api.CoreV1().Nodes().Update(s.t.Context(), node, metav1.UpdateOptions{})
	must(s.t, err)
}

func (s seededCluster) app(name string) corev1.PodTemplateSpec {
	p := template(name, boundTo(""), ownedBy(name))
	spec, c := &p.Spec, &p.Spec.Containers[0]
	c.Resources.Requests = corev1.ResourceList{"cpu": *resource.NewMilliQuantity(int64(100+s.IntN(1400)), ""), "memory": *resource.NewQuantity(int64(1+s.IntN(20))<<27, "")}
	switch s.IntN(9) {
	case 0:
		spec.NodeSelector = map[string]string{"disk": "true"}
	case 1:
		spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
	case 2:
		c.Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	case 3, 4:
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: []string{"host", "zone"}[s.IntN(2)], LabelSelector: selector(name)},
		}}}
	case 5:
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: []string{"host", "zone"}[s.IntN(2)], WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector(name)},
		}
	case 6:
		s.addClaim(name)
		withVolume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})(&p)
	}
	return p
}

func (s seededCluster) addClaim(name string) {
	size, modes := corev1.ResourceList{"storage": resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	_, err := s.api.CoreV1().PersistentVolumes().Create(s.t.Context(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes, PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/data"}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
			{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: []string{s.zone()}}}},
		}}},
	}}, metav1.CreateOptions{})
	must(s.t, err)
	_, err = s.api.CoreV1().PersistentVolumeClaims(namespace).Create(s.t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}, metav1.CreateOptions{})
	must(s.t, err)
}

// schedule makes the pods, and returns all pods once the scheduler has had its say on each. It removes those that found no place.
func (s seededCluster) schedule(pods []corev1.Pod) (placed []corev1.Pod, unplaced int) {
	for _, p := range pods {
		_, err := s.api.CoreV1().Pods(namespace).Create(s.t.Context(), &p, metav1.CreateOptions{})
		must(s.t, err)
	}
	must(s.t, wait.PollUntilContextTimeout(s.t.Context(), 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		placed = s.pods(s.t, "")
		return !slices.ContainsFunc(placed, func(p corev1.Pod) bool { return p.Spec.NodeName == "" && len(p.Status.Conditions) == 0 }), nil
	}))
	for _, p := range placed {
		if p.Spec.NodeName == "" {
			unplaced++
			s.remove(p.Name)
		}
	}
	return s.pods(s.t, ""), unplaced
}

func (s seededCluster) remove(name string) {
	must(s.t, s.api.CoreV1().Pods(namespace).Delete(s.t.Context(), name, *metav1.NewDeleteOptions(0)))
}

// compare returns how many of a node's pods check and the scheduler each find no place for.
func (s seededCluster) compare(a allclear) (moved, predicted, actual int) {
	for i := range 3 + s.IntN(3) {
		s.addNode(fmt.Sprint(s.name, "-", i))
	}
	var pods []corev1.Pod
	apps := map[string]corev1.PodTemplateSpec{}
	for i := range 4 + s.IntN(4) {
		name := fmt.Sprint(s.name, "-app", i)
		apps[name] = s.app(name)
		for j := range 1 + s.IntN(3) {
			pods = append(pods, corev1.Pod{ObjectMeta: apps[name].ObjectMeta, Spec: apps[name].Spec})
			pods[len(pods)-1].Name = fmt.Sprint(name, "-", j)
		}
	}
	placed, _ := s.schedule(pods)
	if len(placed) == 0 {
		return 0, 0, 0
	}
	node := placed[s.IntN(len(placed))].Spec.NodeName

	var forecast struct{ Placements []struct{ Fits string } }
	must(s.t, json.Unmarshal(a.run(s.t, 0, "check", node, "-o", "json").stdout.Bytes(), &forecast))
	for _, placement := range forecast.Placements {
		if placement.Fits != "yes" {
			predicted++
		}
	}

	_, err := s.api.CoreV1().Nodes().Patch(s.t.Context(), node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	must(s.t, err)
	pods = nil
	for _, p := range placed {
		if app := apps[p.Labels["app"]]; p.Spec.NodeName == node {
			s.remove(p.Name)
			app.Name = p.Name + "-again"
			pods = append(pods, corev1.Pod{ObjectMeta: app.ObjectMeta, Spec: app.Spec})
		}
	}
	_, actual = s.schedule(pods)
	equal(s.t, "the number of placements", len(forecast.Placements), len(pods))
	return len(pods), predicted, actual
}

// ALLCLEAR_CLUSTERS sets the number of seeds.
func TestFitAgainstTheScheduler(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		spawn(t, exec.Command("kube-scheduler", "--kubeconfig", rigPath("kubeconfig"), "--secure-port", "0", "--leader-elect=false", "--kube-api-qps", "1000", "--kube-api-burst", "1000"))
		count, _ := strconv.Atoi(os.Getenv("ALLCLEAR_CLUSTERS"))
		count, a := cmp.Or(count, 25), newAllclear(t)
		var moved, short, sameAnswer, sameCount, tooHopeful int
		for seed := range count {
			pods, predicted, actual := seededCluster{k, rand.New(rand.NewPCG(uint64(seed), 0)), t, fmt.Sprint("s", seed)}.compare(a)
			moved, short = moved+pods, short+min(actual, 1)
			if predicted == actual {
				sameCount++
			} else {
				t.Logf("seed %d: check finds no place for %d of %d, and the scheduler for %d", seed, predicted, pods, actual)
			}
			if (predicted == 0) == (actual == 0) {
				sameAnswer++
			} else if predicted == 0 {
				tooHopeful++
			}
			must(t, k.api.CoreV1().Pods(namespace).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
			must(t, k.api.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		}
		t.Logf("%d clusters, %d pods moved, %d short of room: the same answer in %d, the same count in %d, too hopeful in %d", count, moved, short, sameAnswer, sameCount, tooHopeful)
		if sameAnswer < count*8/10 || short == 0 || short == count {
			t.Error("they disagree too often, or the clusters are all alike")
		}
	}, "NODES=0")
}
