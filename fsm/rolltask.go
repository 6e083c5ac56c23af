package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// RollTaskKind says what a roll's driver is to do.
type RollTaskKind string

// The tasks.
const (
	// TaskLook reads what Needs asks for, and changes nothing.
	TaskLook RollTaskKind = "look"
	// TaskHold replaces the cluster's admissions with Holds, if they are still at Revision.
	TaskHold RollTaskKind = "hold"
	// TaskInherit tells the rolls of Debts that this one has the target now, and takes their taints off it.
	TaskInherit RollTaskKind = "inherit"
	// TaskOpen starts or joins the target's drain, and TaskFollow sees it to its end.
	TaskOpen   RollTaskKind = "open"
	TaskFollow RollTaskKind = "follow"
	// TaskRelease gives the drain the outcome of its pre-drain hook, which is Note.
	TaskRelease RollTaskKind = "release"
	// TaskCancel ends the target's drain for Reason, if that is open.
	TaskCancel RollTaskKind = "cancel"

	TaskPreDrain  RollTaskKind = "pre-drain"
	TaskPostDrain RollTaskKind = "post-drain"
	TaskVerify    RollTaskKind = "verify"

	TaskRestore RollTaskKind = "restore"
	// TaskTaint and TaskUntaint put the roll's taint on Nodes, and take it off.
	TaskTaint   RollTaskKind = "taint"
	TaskUntaint RollTaskKind = "untaint"
)

// RollTask is one thing to do in the world. Tasks run side by side, and each ends in a RollResult.
type RollTask struct {
	ID   int
	Kind RollTaskKind
	// Index is the place of Target in the roll, or negative if the task has none.
	Index  int
	Target events.RollTarget
	// NotAfter, unless zero, is when the read that allows the task is too old. It must not begin later.
	NotAfter time.Time
	// Limit, unless zero, is how long a hook or a look may take.
	Limit time.Duration

	Needs RollNeeds
	// Last is set if no other target has yet to begin.
	Last     bool
	Revision uint64
	Holds    []RollHold
	Debts    []RollDebt
	Note     events.Hook
	Reason   string
	Nodes    []events.RollTarget
}

// RollNeeds says which parts of a RollSight to read.
type RollNeeds struct {
	// Target asks whether it exists and is closed, and Workloads what runs there.
	Target, Workloads bool
	// Member asks whether the selector still picks it, and Closer who closed it, if it is closed.
	Member, Closer bool
	Daemons        bool
	// Missed asks which of these daemons' owners have been removed, and Shortfalls what the drain's owners still lack.
	Missed     []events.Daemon
	Shortfalls bool
	Admissions bool
	// Pool asks for the nodes of the selector, or all if there is none. Own adds those of these UIDs.
	Pool bool
	Own  []string
}

// RollSight is what a look found.
type RollSight struct {
	Found bool
	UID   string
	// Open and Closed are both unset if the cluster does not say. Foreign is set if allclear did not close it.
	Open, Closed, Foreign bool
	Ready                 bool
	// Rebooted is set if Boot is later than the target's.
	Boot     string
	Rebooted bool
	Uptime   events.Duration
	Member   bool

	// Running holds what a drain would have to stop now. Verdict is that of the target's drain.
	Running []RollWorkload
	Verdict events.Verdict
	// Unlisted is set if the kubelet gave its list for that verdict, and gives none now.
	Unlisted bool

	// ClosedBy is the drain that closed it, unless the roll has drained it since.
	// Debts are those of rolls that no command runs.
	ClosedBy         string
	ClosedByOpenedAt time.Time
	Debts            []RollDebt

	Daemons             []events.Daemon
	Removed, Shortfalls []string

	Admissions RollAdmissions
	Nodes      []RollPoolNode
}

// RollWorkload is a pod or an allocation. Its UID may be unknown.
type RollWorkload struct{ Name, UID string }

// RollPoolNode is a node that a selector picks, or that a limit counts.
type RollPoolNode struct {
	Target        events.Target
	UID, Zone     string
	Closed, Ready bool
}

// AsTargets returns the nodes as targets that are still to do.
func AsTargets(nodes []RollPoolNode) (targets []events.RollTarget) {
	for _, node := range nodes {
		targets = append(targets, events.RollTarget{Target: node.Target, UID: node.UID, Zone: node.Zone, Step: events.StepPending})
	}
	return targets
}

// RollHold is one command's admission of one target.
type RollHold struct {
	Roll string `json:"roll"`
	Run  string `json:"run"`
	UID  string `json:"uid"`
	Name string `json:"name"`
	// Hook is the digest of the roll's post-drain hook. Sole is set if the roll follows its drains up.
	Hook string `json:"hook,omitempty"`
	Sole bool   `json:"sole,omitempty"`
}

// RollAdmissions are those of all of a cluster's rolls. A hold counts only while its command lives.
type RollAdmissions struct {
	Revision uint64     `json:"revision"`
	Holds    []RollHold `json:"holds,omitempty"`
	// Live holds the runs whose leases have not run out.
	Live []string `json:"live,omitempty"`
}

// RollResult is what came of a task.
type RollResult struct {
	Task             RollTask
	BeganAt, EndedAt time.Time
	Err              error
	// Late is set if the task did not begin, because of NotAfter.
	Late bool
	// TimedOut is set if a hook passed its Limit, or a drain its deadline.
	TimedOut bool
	// Raced is set if the admissions had changed.
	Raced bool

	Sight RollSight
	// Drain, Node and AwaitsHook describe the drain that was opened, and Harm the one that was followed.
	Drain      string
	Node       events.RollNode
	AwaitsHook bool
	Harm       []events.Harm
	// Joined is set if the drain was open already, and Closed if it found its target open and closed it.
	Joined, Closed bool
	// Reopened is unset if a restore found a closing that is not allclear's.
	Reopened bool
}

// RollWork is what a roll needs now.
type RollWork struct {
	Start []RollTask
	// Stop holds the IDs of tasks to cut short. Their results are still reported.
	Stop []int
	// Say is for the person who runs the command.
	Say []string
	// Waits names all that the roll waits for.
	Waits []string
	// Stalled is for how long it has made no progress, not counting a pause, an interval or a shut window.
	Stalled time.Duration
	// WakeAt is when to ask again at the latest.
	WakeAt time.Time
	// Done is set when the command is to exit, with Outcome.
	Done    bool
	Outcome error
}
