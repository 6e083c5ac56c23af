//go:build realcluster

package realcluster

import (
	"strings"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

// requireNomadClear checks the first node's all-clear against the truth: it lists those allocations
// as stopped, and no task that ever ran there outlived it, except what the verdict says it ignored.
func requireNomadClear(t *testing.T, v verdict, evidence string, allocs ...alloc) {
	t.Helper()
	equal(t, "the state", v.State, "complete")
	equal(t, "the evidence", v.Evidence, evidence)
	equal(t, "the subject", v.Subject, "drain.complete.default.nomad-node."+nodeID1)
	equal(t, "the number of blockers", len(v.Blockers), 0)
	for _, a := range allocs {
		equal(t, "the status of "+a.job, v.workload(a.uid).Status, "stopped")
	}
	for _, l := range livesOn(t, node1) {
		if uid := strings.Split(string(l), "_")[1]; v.workload(uid).Status != "ignored" {
			l.endedBefore(t, v.EndedAt)
		}
	}
}

// requireReportedEarly checks that the verdict has Nomad's own "complete", from while that task still lived.
func requireReportedEarly(t *testing.T, v verdict, task life) {
	t.Helper()
	if last := task.lastSign(t); v.ReportedDoneAt.IsZero() || !v.ReportedDoneAt.Before(last) {
		t.Errorf("reportedDoneAt is %s, want a time before the task's end at %s", v.ReportedDoneAt, last)
	}
}

// requireUnchanged checks that the first node is still open, and nothing has asked those allocations to stop.
func (n nomad) requireUnchanged(t *testing.T, allocs ...alloc) {
	t.Helper()
	equal(t, "the eligibility", n.eligible(t), true)
	for _, a := range allocs {
		if n.record(t, a).DesiredStatus != nomadapi.AllocDesiredStatusRun || a.asked() || a.gone() {
			t.Errorf("%s was asked to stop", a.job)
		}
	}
}
