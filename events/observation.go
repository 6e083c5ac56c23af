package events

import "time"

// Phase is what a watcher knows of a workload. Watchers report facts; the rules grade them.
type Phase string

// The phases of a workload.
const (
	// PhaseRunning: it runs, or may start, and has not been asked to stop.
	PhaseRunning Phase = "running"
	// PhaseStopping: it has been asked to stop, and may still run.
	PhaseStopping Phase = "stopping"
	// PhaseStopped: the node's own agent says that it has stopped for good, or it was never placed.
	PhaseStopped Phase = "stopped"
	// PhaseVanished: its record is gone, and its node reported no stop.
	PhaseVanished Phase = "vanished"
	// PhaseLost: the control plane has written it off, and its node reported no stop.
	PhaseLost Phase = "lost"
)

// DetailUnreleased is the detail of a stopping pod that waits only for the kubelet. Stored logs have these words.
const DetailUnreleased = "its containers have exited, and the kubelet has yet to release it"

func (p Phase) known() bool {
	return p == PhaseRunning || p == PhaseStopping || p == PhaseStopped || p == PhaseVanished || p == PhaseLost
}

// Sign is how a drain has heard from its machine.
type Sign string

// The signs. Later releases may add some.
const (
	// SignList is the kubelet's own list of what runs.
	SignList Sign = "list"
	// SignStop is a stop that the node's agent reported.
	SignStop Sign = "stop"
	// SignLease is a renewal of the node's lease, or of its status.
	SignLease Sign = "lease"
	// SignClient is an answer from Nomad's client.
	SignClient Sign = "client"
	// SignReadiness is only the orchestrator's opinion of the node, for credentials that may hear nothing else.
	SignReadiness Sign = "readiness"
)

// Workload is one observation of a pod or an allocation.
type Workload struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Host      string `json:"host,omitempty"`
	// Owner is the same for a workload and its replacements.
	Owner string `json:"owner,omitempty"`
	// Controller is the same as Owner, for programs.
	Controller Controller `json:"controller,omitzero"`
	// Revision is the same for the workloads of one version of their owner.
	Revision string `json:"revision,omitempty"`
	// Rev orders observations of one workload, so that a late one changes nothing.
	// It is zero for a workload that only the node's agent knows.
	Rev   uint64 `json:"rev,omitempty"`
	Phase Phase  `json:"phase"`
	// Detail explains the phase to a person.
	Detail string `json:"detail,omitempty"`
	// Ignored says why the workload is outside the scope. It has no effect on one that has joined.
	Ignored string `json:"ignored,omitempty"`
	// Exempt lets one that has joined be ignored after all, because the drain's own terms leave it running.
	Exempt bool `json:"exempt,omitempty"`
	// Protected says why the policy forbids asking it to stop.
	Protected string `json:"protected,omitempty"`
	// Last workloads are asked to stop once all others have stopped.
	Last bool `json:"last,omitempty"`
	// MayReturn is set when closing the target does not keep its replacement away.
	MayReturn bool `json:"mayReturn,omitempty"`
	// Recordless is set while the node's agent runs it although its record is gone.
	Recordless bool `json:"recordless,omitempty"`
	// Disputed is set once the node's own list has shown it running after its record said that it had
	// stopped. From then on, only that list speaks for it.
	Disputed bool `json:"disputed,omitempty"`
	// Unstarted is set while its node may still be making its sandbox, which the node's own list does not show.
	Unstarted bool `json:"unstarted,omitempty"`
	// Untracked is set once the node's agent has lost track of its process, which may outlive any report.
	Untracked bool `json:"untracked,omitempty"`
	// LostStart is when a container started that its runtime then lost. Unless the machine has booted since, it may run on.
	LostStart time.Time `json:"lostStart,omitzero"`
	// Inherited is set while only an earlier drain has seen it.
	Inherited bool `json:"inherited,omitempty"`
	// Earlier is set if an earlier drain saw it stop, and this one has it only for its gates.
	Earlier bool `json:"earlier,omitempty"`
	// LastBoot is the boot of its host in which it was asked to stop. No later boot starts it again.
	LastBoot string `json:"lastBoot,omitempty"`
	// DeletedAt is when it was asked to stop, by the orchestrator's clock.
	DeletedAt time.Time `json:"deletedAt,omitzero"`
	// Peers is how many workloads its owner had before it was asked to stop, where that was counted.
	Peers int `json:"peers,omitempty"`
	// Grace is the longest that it may take to stop once asked.
	Grace   Duration `json:"grace,omitempty"`
	Volumes []string `json:"volumes,omitempty"`
	// Batch is set for work that runs until it finishes: a Nomad batch allocation, or a pod whose restart policy is Never or OnFailure.
	Batch bool `json:"batch,omitempty"`
	// Marks are reported only in a gentle drain.
	Marks Marks `json:"marks,omitzero"`
	// Trouble is what keeps it from running as it should. It is reported only where a gentle drain waits for its end.
	Trouble string `json:"trouble,omitempty"`
	// DetachedBy is the drain that has taken it from its ReplicaSet, which therefore makes another.
	DetachedBy string `json:"detachedBy,omitempty"`
	// Copy is set once its disk is, or should be, on its way to another machine.
	Copy *Copy `json:"copy,omitempty"`
	// Failure says why the drain can no longer succeed, such as data lost with this workload.
	Failure string `json:"failure,omitempty"`
	Exit
}

// Exit is how a workload ended, as far as that is known.
type Exit struct {
	// StoppedAt is by the node's clock.
	StoppedAt time.Time `json:"stoppedAt,omitzero"`
	ExitCode  *int      `json:"exitCode,omitempty"`
	// Killed marks a workload that was cut off at the end of its grace period.
	Killed  *bool    `json:"killed,omitempty"`
	Scripts []Script `json:"scripts,omitempty"`
	// HistoryCut is set if the record no longer tells whether a process of it was lost.
	HistoryCut bool `json:"historyCut,omitempty"`
}

// WasKilled reports whether the workload is known to have been cut off.
func (e Exit) WasKilled() bool { return e.Killed != nil && *e.Killed }

// ScriptOutcome is how a drain script ended.
type ScriptOutcome string

// The outcomes of a drain script.
const (
	ScriptDone   ScriptOutcome = "done"
	ScriptFailed ScriptOutcome = "failed"
	ScriptCutOff ScriptOutcome = "cut-off"
)

// Script is the result of one drain script that allclear-hook ran.
type Script struct {
	Container string        `json:"container,omitempty"`
	Name      string        `json:"name"`
	Outcome   ScriptOutcome `json:"outcome"`
	Took      Duration      `json:"took,omitempty"`
	Detail    string        `json:"detail,omitempty"`
}

// TargetState is one observation of the target itself.
type TargetState struct {
	Rev uint64 `json:"rev,omitempty"`
	// Closed is set when the target admits no new work.
	Closed bool `json:"closed"`
	// Closing is set when it has been told to close, and its controller has yet to catch up.
	Closing bool `json:"closing,omitempty"`
	// Gone is set when it was deleted or replaced.
	Gone bool `json:"gone,omitempty"`
	// Abandoned is set when whoever drained it has called the drain off, or a namesake has replaced it.
	Abandoned bool   `json:"abandoned,omitempty"`
	Detail    string `json:"detail,omitempty"`
	// Abrupt is set when its workloads have no grace period, so that their records go before they do.
	Abrupt bool `json:"abrupt,omitempty"`
	// Excluded is set while load balancers are told to leave it out, in a drain that asks for that.
	Excluded bool `json:"excluded,omitempty"`
	// Unguarded is set while the guard is switched off for it, and Spot if its machine may be taken away at short notice.
	// Both are reported only to a drain that is guarded.
	Unguarded bool `json:"unguarded,omitempty"`
	Spot      bool `json:"spot,omitempty"`
	// Tool names what drains the target, where its mark says.
	Tool string `json:"tool,omitempty"`
	// Episode tells one of the orchestrator's own drains of the target from the next.
	Episode string `json:"episode,omitempty"`
	// Receipt is the latest Action.Undo, for restore. A target's drains hand it on.
	Receipt string `json:"receipt,omitempty"`
	// ReportedDone is set once the orchestrator itself calls the drain done. It proves nothing.
	ReportedDone bool `json:"reportedDone,omitempty"`
	// ReportedDoneAt is the orchestrator's own time for that, if it keeps one.
	ReportedDoneAt time.Time `json:"reportedDoneAt,omitzero"`
}

// Host is one observation of a machine that workloads in scope run on.
type Host struct {
	Name        string `json:"name"`
	UID         string `json:"uid,omitempty"`
	Rev         uint64 `json:"rev,omitempty"`
	Unreachable bool   `json:"unreachable,omitempty"`
	// Fenced is set while a fencing system says that the machine is off.
	Fenced bool `json:"fenced,omitempty"`
	// AliveAfter is a time, by allclear's clock, after which the machine gave a sign of life.
	AliveAfter time.Time `json:"aliveAfter,omitzero"`
	// BootID changes when the machine restarts.
	BootID string `json:"bootId,omitempty"`
	// ReadySince is when it last became ready, by its own clock, if it is.
	ReadySince time.Time `json:"readySince,omitzero"`
}

// Stall says why a running workload has not been asked to stop, or which gate holds one that has
// stopped. An empty reason lifts it.
type Stall struct {
	UID string `json:"uid"`
	Blocker
}

// View says whether the watcher can see the cluster. The first fresh one ends the opening snapshot.
type View struct {
	// Stale is the cause, and empty when the view is fresh.
	Stale string `json:"stale,omitempty"`
}

// Check is the result of a fresh, consistent read of the target. What the read found precedes it in the log.
type Check struct {
	// After is the last event that was stored before the read began.
	After int `json:"after"`
	// NodeChecked is set when the node's own agent was asked what it runs, and answered.
	NodeChecked bool `json:"nodeChecked,omitempty"`
	// Interim is set for a change in the gates' facts that was seen between final reads. It completes no drain.
	Interim bool `json:"interim,omitempty"`
	// Heard is the sign of life that the drained machine gave to this read.
	Heard Sign `json:"heard,omitempty"`
	// Unanswered is why the node's own agent gave no answer.
	Unanswered string `json:"unanswered,omitempty"`
	// Unasked is set when the credentials may not ask the agent, so that only its next heartbeat can be heard.
	Unasked bool `json:"unasked,omitempty"`
	// Unlisted counts the workloads that the agent says it is still working on, and that have no record.
	Unlisted int `json:"unlisted,omitempty"`
	// Uncounted is set when the agent gave its list, and not that count.
	Uncounted bool `json:"uncounted,omitempty"`
	// RuntimeDown is set when the agent answers, but cannot say what runs.
	RuntimeDown bool `json:"runtimeDown,omitempty"`
	// Return is set if the orchestrator has lately lost the drained machine, or still has.
	Return *Return `json:"return,omitempty"`
	// HistoryCut is set if it no longer tells whether it has.
	HistoryCut bool `json:"historyCut,omitempty"`
	// Gates are the facts that the gates are decided by.
	Gates *Gates `json:"gates,omitempty"`
	// Holds are the gates that have not passed. The rules write them, if the check has facts.
	Holds []Blocker `json:"holds,omitempty"`
}
