package pods

import (
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

func numbered(pod *corev1.Pod, rev int) *corev1.Pod {
	pod.UID, pod.ResourceVersion = "u", strconv.Itoa(rev)
	return pod
}

func TestOnlyAReportSinceTheDrainBeganIsHeard(t *testing.T) {
	running, ended := testPod(corev1.PodRunning, 30, stillRunning), testPod(corev1.PodSucceeded, 30, exited(0, "Completed", 0))
	inherited := fsm.Memory{Position: 3, Workloads: []events.Workload{{UID: "u", Host: "n", Rev: 3, Phase: events.PhaseStopping, Inherited: true}}}
	proven := fsm.Memory{Position: 3, Workloads: []events.Workload{{UID: "other", Host: "n", Rev: 3, Phase: events.PhaseStopped, Earlier: true}}}
	noticed := fsm.Memory{Position: 3}
	for _, memory := range []*fsm.Memory{&inherited, &proven, &noticed} {
		memory.Opened.Target.Kind = events.KindNode
	}
	for name, c := range map[string]struct {
		memory  fsm.Memory
		listed  *corev1.Pod
		watched int
		want    bool
	}{
		"reported on the watch":           {fsm.Memory{}, running, 11, true},
		"an old report, deleted just now": {fsm.Memory{}, ended, 11, false},
		"replayed from an earlier drain":  {inherited, nil, 7, false},
		"the same, with all of it proven": {proven, nil, 7, false},
		"replayed from its own opening":   {noticed, nil, 7, true},
	} {
		heard := false
		tracker := NewTracker(c.memory, func(observations ...events.Event) { heard = heard || observations[0].Heard != "" })
		if c.listed != nil {
			tracker.see(numbered(c.listed, 5), false, false)
		}
		tracker.listed(map[string]bool{"u": c.listed != nil}, 10, c.memory.Position == 0)
		if tracker.see(numbered(ended, c.watched), true, true); heard != c.want {
			t.Errorf("%s: heard is %t", name, heard)
		}
	}
}

func TestTheWatchGetsToExplainAPodThatItHasShown(t *testing.T) {
	var last events.Workload
	tracker := NewTracker(fsm.Memory{}, func(observations ...events.Event) { last = *observations[0].Workload })
	tracker.see(numbered(testPod(corev1.PodRunning, 30, stillRunning), 5), false, true)
	tracker.listed(nil, 9, false)
	if tracker.giveUp(); last.Phase != events.PhaseStopping || !tracker.awaitsWatch() {
		t.Fatalf("it is %s", last.Phase)
	}
}

func TestAPodLastSeenUnplacedMayHaveRun(t *testing.T) {
	if got := VanishedInGap(events.Workload{UID: "u", Rev: 5, Phase: events.PhaseRunning}, 9); got.Phase != events.PhaseVanished {
		t.Fatalf("it is %s", got.Phase)
	}
}

func TestNoFieldManagersNameMatters(t *testing.T) {
	managed := func(manager, fields string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(fields)}}}}
	}
	if !Pinned(managed("k3s", `{"f:spec":{"f:nodeName":{}}}`)) || Pinned(managed("k3s", `{"f:spec":{"f:containers":{}}}`)) || !Pinned(&corev1.Pod{}) {
		t.Fatal("the wrong pods count as pinned")
	}
}
