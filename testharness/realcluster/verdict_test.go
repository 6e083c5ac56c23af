//go:build realcluster

package realcluster

import (
	"encoding/json"
	"slices"
	"testing"
	"time"
)

// The JSON is restated here, not imported, so that a renamed field breaks these tests as it would
// break a user's script.
type verdict struct {
	ID     string `json:"id"`
	Target struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
	} `json:"target"`
	State          string    `json:"state"`
	Reason         string    `json:"reason"`
	Subject        string    `json:"subject"`
	Evidence       string    `json:"evidence"`
	StartedAt      time.Time `json:"startedAt"`
	EndedAt        time.Time `json:"endedAt"`
	ReportedDoneAt time.Time `json:"reportedDoneAt"`
	Deadline       time.Time `json:"deadline"`
	Uncounted      bool
	NodeChecked    bool                                    `json:"nodeChecked"`
	Heard          string                                  `json:"heard"`
	Workloads      []workload                              `json:"workloads"`
	Blockers       []blocker                               `json:"blockers"`
	Harm           []struct{ Kind, Owner, Message string } `json:"harm"`
}

type workload struct {
	UID       string    `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Status    string    `json:"status"`
	Evidence  string    `json:"evidence"`
	Detail    string    `json:"detail"`
	Killed    bool      `json:"killed"`
	ExitCode  int       `json:"exitCode"`
	AskedAt   time.Time `json:"askedAt"`
	StoppedAt time.Time `json:"stoppedAt"`
}

type blocker struct {
	Reason   string `json:"reason"`
	Workload string `json:"workload"`
	Subject  string `json:"subject"`
	Message  string `json:"message"`
}

func parseVerdict(t *testing.T, data []byte) verdict {
	t.Helper()
	var v verdict
	if err := json.Unmarshal(data, &v); err != nil {
		t.Fatalf("not a verdict: %v\n%s", err, data)
	}
	if v.Workloads == nil || v.Blockers == nil {
		t.Errorf("a verdict has a null array: %s", data)
	}
	return v
}

func (v verdict) open() bool { return v.State == "draining" || v.State == "waiting" }

// workload returns the entry with that UID, or one with no status if the verdict has none.
func (v verdict) workload(uid string) workload {
	if i := slices.IndexFunc(v.Workloads, func(w workload) bool { return w.UID == uid }); i >= 0 {
		return v.Workloads[i]
	}
	return workload{}
}

// blocker returns the first blocker with that reason, or one with no reason if the verdict has none.
func (v verdict) blocker(reason string) blocker {
	if i := slices.IndexFunc(v.Blockers, func(b blocker) bool { return b.Reason == reason }); i >= 0 {
		return v.Blockers[i]
	}
	return blocker{}
}
