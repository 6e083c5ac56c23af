package kubelet

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
)

func TestACachedKubeletListProvesNothing(t *testing.T) {
	vanished := events.Workload{UID: "u", Phase: events.PhaseVanished}
	if got := afterKubeletRead(vanished, runningPods{}, nil, time.Second); got.Phase != events.PhaseVanished {
		t.Errorf("an early read made it %s", got.Phase)
	}
	listed := afterKubeletRead(vanished, runningPods{"u": {}}, nil, time.Minute)
	if got := afterKubeletRead(listed, runningPods{}, nil, time.Second); listed.Phase != events.PhaseStopping || got.Phase != events.PhaseStopped {
		t.Errorf("listed and then not: %s, %s", listed.Phase, got.Phase)
	}
}

func TestAPodThatWasListedAwaitsNoSandbox(t *testing.T) {
	unstarted := events.Workload{UID: "u", Phase: events.PhaseVanished, Unstarted: true, Inherited: true}
	if absent := afterKubeletRead(unstarted, runningPods{}, nil, time.Second); !absent.Unstarted {
		t.Error("a list without the pod counted as its start")
	}
	if listed := afterKubeletRead(unstarted, runningPods{"u": {}}, nil, time.Second); listed.Unstarted {
		t.Error("the kubelet listed it, and it still awaits its sandbox")
	}
}
