//go:build realcluster

package realcluster

import (
	"strings"
	"testing"
)

// requireClear checks a node's all-clear against the truth: it lists those pods as stopped, and
// nothing that ever ran on the node outlived it, except what the verdict says it ignored.
func requireClear(t *testing.T, v verdict, evidence string, pods ...pod) {
	t.Helper()
	equal(t, "the state", v.State, "complete")
	equal(t, "the evidence", v.Evidence, evidence)
	equal(t, "the subject", v.Subject, "drain.complete.default.node."+v.Target.Name)
	equal(t, "the number of blockers", len(v.Blockers), 0)
	for _, p := range pods {
		equal(t, "the status of "+p.name, v.workload(p.uid).Status, "stopped")
		equal(t, "the node of "+p.name, p.node, v.Target.Name)
	}
	for _, l := range livesOn(t, v.Target.Name) {
		if uid := strings.Split(string(l), "_")[1]; v.workload(uid).Status != "ignored" {
			l.endedBefore(t, v.EndedAt)
		}
	}
}

// requireUntouched checks that nothing has asked those pods to stop.
func (k cluster) requireUntouched(t *testing.T, pods ...pod) {
	t.Helper()
	for _, p := range pods {
		if record := k.record(t, p); record == nil || record.DeletionTimestamp != nil || p.asked() || p.gone() {
			t.Errorf("%s was asked to stop", p.name)
		}
	}
}

// requireUnchanged checks that the first node is still open, and those pods untouched.
func (k cluster) requireUnchanged(t *testing.T, pods ...pod) {
	t.Helper()
	equal(t, "the cordon", k.cordoned(t, node1), false)
	k.requireUntouched(t, pods...)
}
