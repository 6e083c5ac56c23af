package kubernetes

import (
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/testharness/simulator"
)

// simulated drives the real tracker with pods made from the model's records.
type simulated struct {
	*tracker
	// forge changes a pod before the tracker sees it, to put back a classic fault.
	forge func(pod *corev1.Pod, deleted bool)
}

func (s simulated) pod(record simulator.Record, deleted bool) *corev1.Pod {
	phase, grace, container := corev1.PodRunning, int64(-1), stillRunning
	if record.Asked {
		grace = 30
	}
	if record.Released || deleted {
		grace = 0
	}
	if record.WrittenOff {
		phase = corev1.PodFailed
	}
	if record.Reported {
		phase, container = corev1.PodSucceeded, exited(0, "Completed", time.Second)
	}
	pod := testPod(phase, grace, container)
	pod.UID, pod.Name, pod.Spec.NodeName = types.UID(record.UID), record.Name, simulator.Node
	pod.ResourceVersion = strconv.FormatUint(record.Rev, 10)
	s.forge(pod, deleted)
	return pod
}

func (s simulated) List(records []simulator.Record, rev uint64, gap bool) {
	listed := map[string]bool{}
	for _, record := range records {
		pod := s.pod(record, false)
		listed[string(pod.UID)] = true
		s.see(pod, false, false)
	}
	s.listed(listed, rev, gap)
}

func (s simulated) Change(record simulator.Record, deleted bool) {
	s.see(s.pod(record, deleted), deleted, true)
}

func (s simulated) Fresh() { s.stamp(events.Event{Type: events.TypeView, View: &events.View{}}) }

func (s simulated) Tend(work fsm.Work, running map[string]bool) {
	s.adopt(work.Open)
	s.giveUp()
	answer := runningPods{}
	for uid := range running {
		answer[uid] = runningPod{containers: true}
	}
	for _, w := range work.Open {
		if fsm.Unaccounted(w) && running != nil {
			s.sink(port.Workload(afterKubeletRead(w, answer, nil, time.Minute)))
		}
	}
}

func simulation(forge func(*corev1.Pod, bool)) simulator.Config {
	return simulator.Config{Watcher: func(memory fsm.Memory, sink port.Sink) simulator.Logic {
		return simulated{newTracker(memory, sink), forge}
	}}
}

func TestSimulation(t *testing.T) { simulation(func(*corev1.Pod, bool) {}).Prove(t) }

func markStopped(pod *corev1.Pod) {
	pod.Status, pod.DeletionGracePeriodSeconds = corev1.PodStatus{Phase: corev1.PodSucceeded}, nil
}

func TestSimulationCatchesTheClassicFaults(t *testing.T) {
	t.Run("eviction counted as stopped", simulation(func(pod *corev1.Pod, deleted bool) {
		if pod.DeletionTimestamp != nil && !deleted {
			markStopped(pod)
		}
	}).Catch)
	t.Run("deletion counted as stopped", simulation(func(pod *corev1.Pod, deleted bool) {
		if deleted {
			markStopped(pod)
		}
	}).Catch)
	t.Run("keyed by name", simulator.Config{Watcher: func(memory fsm.Memory, sink port.Sink) simulator.Logic {
		uids := map[string]types.UID{} // a namesake is taken for the first pod of that name
		return simulated{newTracker(memory, sink), func(pod *corev1.Pod, _ bool) {
			if uids[pod.Name] == "" {
				uids[pod.Name] = pod.UID
			}
			pod.UID = uids[pod.Name]
		}}
	}}.Catch)
	t.Run("counting deletions", simulator.Config{Watcher: func(memory fsm.Memory, sink port.Sink) simulator.Logic {
		// Only pods that stopped properly are counted, so what is caught is the counting itself.
		t, deletions := newTracker(memory, sink), 0
		return simulated{t, func(pod *corev1.Pod, deleted bool) {
			if deleted && terminal(pod) {
				deletions++
			}
			if deletions > 0 && deletions >= len(t.known) {
				markStopped(pod)
			}
		}}
	}}.Catch)
}

// In this seed one engine logs a pod, and the other then logs a position past the pod's deletion.
func TestAPodGoneBeforeAnotherWatchersPositionIsNoticed(t *testing.T) {
	if _, err := simulation(func(*corev1.Pod, bool) {}).Run(62333); err != nil {
		t.Fatal(err)
	}
}
