package events

import (
	"encoding/json"
	"fmt"
	"time"
)

// RollFactFormat is the version of a roll's own log.
const RollFactFormat = 2

// RollChange is the type of a RollFact.
type RollChange string

// What happens to a roll as a whole.
const (
	RollOpen RollChange = "open"
	// RollAttach: a command has taken the roll over.
	RollAttach RollChange = "attach"
	RollPause  RollChange = "pause"
	RollResume RollChange = "resume"
	RollAbort  RollChange = "abort"
	RollFinish RollChange = "finish"
	RollFail   RollChange = "fail"
	// RollReport: a command is about to exit 0, so the next one that has no name means a new roll.
	RollReport RollChange = "report"
	// RollHandOn: a roll with another ID carries this one on.
	RollHandOn RollChange = "hand-on"
	// RollJoin: the selector picks more nodes than it did.
	RollJoin RollChange = "join"
	// RollTaint comes before any node is tainted, and RollUntaint after all are rid of it.
	RollTaint   RollChange = "taint"
	RollUntaint RollChange = "untaint"
	// RollLose: the log has lost facts.
	RollLose RollChange = "lose"
	// RollProgress is of format 1 only.
	RollProgress RollChange = "progress"
)

// What happens to one target.
const (
	// TargetAdmit comes before the target is taken down.
	TargetAdmit RollChange = "admit"
	// TargetDrain: its drain has been opened or joined.
	TargetDrain RollChange = "drain"
	// TargetBegin comes before its hook, or before the wait for its reboot.
	TargetBegin RollChange = "begin"
	TargetPass  RollChange = "pass"
	TargetFail  RollChange = "fail-step"
	// TargetQueue: it has to be admitted and drained again.
	TargetQueue    RollChange = "queue"
	TargetSetAside RollChange = "set-aside"
	TargetSkip     RollChange = "skip"
	TargetLeaveOut RollChange = "leave-out"
	// TargetOpen: it is not closed any more. TargetBusy: it is, but work runs there.
	TargetOpen RollChange = "reopened"
	TargetBusy RollChange = "busy"
	// TargetCede: another roll has taken it, with what was owed for it.
	TargetCede RollChange = "cede"
)

// RollIdentity is what tells one roll from another. It never changes.
type RollIdentity struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Key is the same whenever the same command is typed. It leaves out Pods, which is the --pod-selector.
	Key  string `json:"key"`
	Pods string `json:"pods,omitempty"`
	// Scope is a digest of how the targets were picked. A roll that began in format 1 has none.
	Scope string `json:"scope,omitempty"`
	Site  Site   `json:"site,omitzero"`
	// Resumes is the failed roll that this one carries on.
	Resumes string `json:"resumes,omitempty"`
	// OpenedAt puts a cluster's rolls in order.
	OpenedAt time.Time `json:"openedAt"`
}

// RollFact is one entry in a roll's own log.
type RollFact struct {
	Format int    `json:"v"`
	Roll   string `json:"roll"`
	// N counts the roll's facts from 1, so that a loss shows.
	N    int        `json:"n"`
	At   time.Time  `json:"at"`
	Type RollChange `json:"type"`
	By   string     `json:"by,omitempty"`
	// Run tells apart the commands that have run the roll. A person's order has none.
	Run    string `json:"run,omitempty"`
	Reason string `json:"reason,omitempty"`

	// Identity belongs to an opening, Terms to that and an attachment, and Targets to an opening and a joining.
	Identity *RollIdentity `json:"identity,omitempty"`
	Terms    *RollTerms    `json:"terms,omitempty"`
	Targets  []RollTarget  `json:"targets,omitempty"`
	// Other is the roll that an opening follows in its identity, or that takes over.
	Other string `json:"other,omitempty"`

	// Target is an index into the roll's targets, and Step the step that it was in.
	Target int      `json:"target,omitempty"`
	Step   RollStep `json:"step,omitempty"`
	Took   Duration `json:"took,omitempty"`
	// Owed and Daemons belong to an admission.
	Owed    bool     `json:"owed,omitempty"`
	Daemons []Daemon `json:"daemons,omitempty"`
	Drain   string   `json:"drain,omitempty"`
	// Node is the target as its drain found it, or its replacement.
	Node   *RollNode `json:"node,omitempty"`
	Boot   string    `json:"boot,omitempty"`
	Uptime Duration  `json:"uptime,omitempty"`
	Harm   []Harm    `json:"harm,omitempty"`
	// Hook is how far the hook of a target that is queued again had really got.
	Hook HookProgress `json:"hook,omitempty"`
	// Reopened is set if the step restore has left the target open.
	Reopened bool `json:"reopened,omitempty"`
	// Reached is how many facts a log that has lost some is known to have had.
	Reached int `json:"reached,omitempty"`
}

// rollsInBackups is the format of the lines by which a backup holds rolls. Older releases refuse them by it.
const rollsInBackups = 3

// SavedRollFact is a line of a backup.
type SavedRollFact struct {
	Format  int      `json:"v"`
	Cluster string   `json:"cluster"`
	Fact    RollFact `json:"rollFact"`
}

// SaveRollFact returns the fact as a backup holds it.
func SaveRollFact(cluster string, fact RollFact) SavedRollFact {
	return SavedRollFact{Format: rollsInBackups, Cluster: cluster, Fact: fact}
}

// savedRollFact reads a line of a backup that is no event of a drain.
func savedRollFact(line []byte) (saved SavedRollFact, is bool) {
	err := json.Unmarshal(line, &saved)
	return saved, err == nil && saved.Format == rollsInBackups && saved.Fact.Roll != ""
}

// Validate refuses a fact that this release cannot fold.
func (f *RollFact) Validate() error {
	if f.Format > RollFactFormat {
		return fmt.Errorf("%w: roll %s has format %d", ErrNewerFormat, f.Roll, f.Format)
	}
	if f.Format != RollFactFormat || f.N < 1 {
		return fmt.Errorf("fact %d of roll %s has no valid format or number", f.N, f.Roll)
	}
	return nil
}
