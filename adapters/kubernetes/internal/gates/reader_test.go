package gates

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubetest"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

type objects = []runtime.Object

// readerOf returns the reader of a drain of node/n, whose log holds the pods.
func readerOf(t *testing.T, cluster *watching.Cluster, policy events.Policy, seen ...*corev1.Pod) *Reader {
	t.Helper()
	memory := fsm.Memory{Opened: events.Opened{Target: events.Target{Kind: events.KindNode, Name: "n"}, Terms: events.Terms{Policy: policy}}}
	for _, pod := range seen {
		memory.Workloads = append(memory.Workloads, pods.Rules{OnNode: true}.Describe(pod, false, events.Workload{}))
	}
	target, err := targets.New(cluster, "", memory)
	if err != nil {
		t.Fatal(err)
	}
	return NewReader(cluster, memory, target, pods.NewTracker(memory, func(...events.Event) {}))
}

func read(t *testing.T, r *Reader) events.Gates {
	t.Helper()
	gates, err := r.Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return gates
}

func node(inUse ...corev1.UniqueVolumeName) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Status: corev1.NodeStatus{VolumesInUse: inUse}}
}

// The claim "data" is bound to the volume "pv", which a node knows as csiName.
const csiName = "kubernetes.io/csi/disks^handle"

var (
	claim  = &corev1.PersistentVolumeClaim{ObjectMeta: kubetest.Meta("data"), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}}
	volume = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
		ClaimRef:               &corev1.ObjectReference{Namespace: kubetest.Namespace, Name: "data"},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disks", VolumeHandle: "handle"}},
	}}
)

func attachedTo(node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: attachmentName(csiName, node)},
		Spec:       storagev1.VolumeAttachmentSpec{NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv")}},
	}
}

func TestTheVolumesOfANode(t *testing.T) {
	user := kubetest.Pod("web-1", "n", kubetest.Claiming("data"))
	daemon := kubetest.Pod("agent", "n", kubetest.Claiming("data"), kubetest.OwnedBy("DaemonSet"))
	stuck := attachedTo("n")
	stuck.Status.DetachError = &storagev1.VolumeError{Message: "busy"}
	attached := events.Volume{Name: "pv", Host: "n", State: events.VolumeAttached}
	claimed := events.Volume{Name: "pv", Host: "n", State: events.VolumeAttached, Workload: "shop/web-1", Claim: "data"}

	for name, c := range map[string]struct {
		cluster objects
		seen    []*corev1.Pod
		want    []events.Volume
	}{
		"attached for a pod that has gone":   {objects{node(), claim, volume, attachedTo("n")}, []*corev1.Pod{user}, []events.Volume{claimed}},
		"attached, and its claim has gone":   {objects{node(), volume, attachedTo("n")}, []*corev1.Pod{user}, []events.Volume{claimed}},
		"attached for a pod that was unseen": {objects{node(), attachedTo("n")}, nil, []events.Volume{attached}},
		"attached and mounted is one fact":   {objects{node(csiName), attachedTo("n")}, nil, []events.Volume{attached}},
		"attached to another node":           {objects{node(), claim, volume, attachedTo("other")}, []*corev1.Pod{user}, nil},
		"failing to detach": {
			objects{node(), stuck}, nil, []events.Volume{{Name: "pv", Host: "n", State: events.VolumeAttached, Fault: "busy"}},
		},
		"mounted with no attachment": {
			objects{node(csiName)}, nil, []events.Volume{{Name: csiName, Host: "n", State: events.VolumeMounted}},
		},
		"attached for a pod that stays": {
			objects{node(), claim, daemon, attachedTo("n")}, nil, []events.Volume{{Name: "pv", Host: "n", State: events.VolumeAttached, Staying: true}},
		},
		"mounted for a pod that stays": {
			objects{node(csiName), claim, volume, daemon}, nil, []events.Volume{{Name: csiName, Host: "n", State: events.VolumeMounted, Staying: true}},
		},
		"a pod that has only just landed does not stay": {objects{node(), claim, user, attachedTo("n")}, nil, []events.Volume{attached}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := read(t, readerOf(t, kubetest.Cluster(c.cluster), events.Policy{}, c.seen...)).Volumes; !slices.Equal(got, c.want) {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestADeniedRightLeavesVolumesUnknownUnlessThereCanBeNone(t *testing.T) {
	withDriver := node()
	withDriver.Annotations = map[string]string{csiNodeAnnotation: `{"disks":"n"}`}
	user := kubetest.Pod("web-1", "n", kubetest.Claiming("data"))
	for name, c := range map[string]struct {
		cluster objects
		denied  string
		seen    []*corev1.Pod
		policy  events.Policy
		unknown bool
	}{
		"a node with no driver": {cluster: objects{node()}, denied: "volumeattachments"},
		"a node with a driver":  {cluster: objects{withDriver}, denied: "volumeattachments", unknown: true},
		"a pod with a claim":    {cluster: objects{node()}, denied: "volumeattachments", seen: []*corev1.Pod{user}, unknown: true},
		"the claim itself":      {cluster: objects{node(), attachedTo("n")}, denied: "persistentvolumeclaims", seen: []*corev1.Pod{user}, unknown: true},
		"the gate is off":       {cluster: objects{withDriver}, denied: "volumeattachments", policy: events.Policy{SkipVolumes: true}},
	} {
		got := read(t, readerOf(t, kubetest.Cluster(c.cluster, c.denied), c.policy, c.seen...)).Volumes
		unknown := len(got) == 1 && got[0].State == events.VolumeUnknown && strings.Contains(got[0].Fault, c.denied)
		if unknown != c.unknown || !unknown && len(got) > 0 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

var waitsForReplacements = events.Policy{WaitReplacements: true, SkipVolumes: true}

func TestAnOwnersPodsAreCounted(t *testing.T) {
	asked := time.Now().Add(-time.Minute).Truncate(time.Second)
	old := kubetest.MadeAt(asked.Add(-time.Hour))
	fresh := kubetest.MadeAt(asked)
	lost := kubetest.Pod("lost", "n", old, kubetest.AskedAt(asked))
	deployment, set := kubetest.Deployment(4)
	cluster := kubetest.Cluster(objects{
		node(), deployment, set, lost,
		kubetest.Pod("a-old", "other", old),
		kubetest.Pod("b-ready", "other", fresh),
		kubetest.Pod("c-starting", "other", fresh, kubetest.Unready),
		kubetest.Pod("d-unplaced", "", fresh, kubetest.Unschedulable),
		kubetest.Pod("e-leaving", "other", fresh, kubetest.AskedAt(asked)),
		kubetest.Pod("f-unrelated", "other", fresh, kubetest.OwnedBy("StatefulSet")),
	})
	owners := read(t, readerOf(t, cluster, waitsForReplacements, lost)).Owners
	if len(owners) != 1 || owners[0].Wanted == nil || *owners[0].Wanted != 4 {
		t.Fatalf("got %+v", owners)
	}
	want := events.Owner{
		Name: "ReplicaSet shop/web-abc", Workload: "shop/lost", Group: "ReplicaSet shop/web", Wanted: owners[0].Wanted,
		Lost: 1, Placed: 4, Ready: 2, Fresh: 1, Starting: 2, Unplaced: 1, Trouble: "d-unplaced cannot be scheduled: no room",
	}
	if owners[0] != want {
		t.Errorf("got %+v, want %+v", owners[0], want)
	}
}

func TestADrainThatMissedTheClosingSuspectsEveryUnreadyNewcomer(t *testing.T) {
	deployment, set := kubetest.Deployment(1)
	cluster := kubetest.Cluster(objects{node(), deployment, set, kubetest.Pod("new", "other", kubetest.MadeAt(time.Now()), kubetest.Unready)})
	if owners := read(t, readerOf(t, cluster, waitsForReplacements)).Owners; len(owners) != 1 || owners[0].Starting != 1 {
		t.Errorf("after an unseen closing: %+v", owners)
	}
	closer := readerOf(t, cluster, waitsForReplacements)
	closer.Steer(fsm.Work{Close: true})
	if owners := read(t, closer).Owners; len(owners) > 0 {
		t.Errorf("after its own closing: %+v", owners)
	}
}

func TestAPodThatLeavesCountsUntilAnotherStandsIn(t *testing.T) {
	asked := time.Now()
	group := replicaGroup{
		drained: []events.Workload{{Phase: events.PhaseRunning}},
		others:  []*corev1.Pod{kubetest.Pod("old", "other"), kubetest.Pod("leaving", "other", kubetest.AskedAt(asked))},
	}
	if size := group.size(); size != 3 {
		t.Errorf("with no stand-in the size is %d", size)
	}
	group.others = append(group.others, kubetest.Pod("new", "other", kubetest.MadeAt(asked)))
	if size := group.size(); size != 3 {
		t.Errorf("with a stand-in the size is %d", size)
	}
}
