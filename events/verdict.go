package events

import "time"

// State is where a drain stands.
type State string

// The two open states, then the four outcomes.
const (
	Draining  State = "draining"
	Waiting   State = "waiting"
	Complete  State = "complete"
	TimedOut  State = "timed_out"
	Cancelled State = "cancelled"
	Failed    State = "failed"
)

// Ended reports whether the state is an outcome.
func (s State) Ended() bool { return s == Complete || s == TimedOut || s == Cancelled || s == Failed }

// Evidence is how allclear knows that a workload has stopped.
type Evidence string

// The grades of evidence, strongest first.
const (
	Confirmed Evidence = "confirmed"
	Attested  Evidence = "attested"
	Presumed  Evidence = "presumed"
)

// Status is where a workload stands in a verdict.
type Status string

// The statuses of a workload.
const (
	Running    Status = "running"
	Stopping   Status = "stopping"
	Stopped    Status = "stopped"
	Unverified Status = "unverified"
	Ignored    Status = "ignored"
)

// Reason is the type of a blocker. Match on it, never on the message. Later releases may add reasons.
type Reason string

// The reasons that hold a drain.
const (
	ReasonTargetOpen          Reason = "TargetOpen"
	ReasonRunning             Reason = "Running"
	ReasonStopping            Reason = "Stopping"
	ReasonDisruptionBudget    Reason = "DisruptionBudget"
	ReasonEvictionRefused     Reason = "EvictionRefused"
	ReasonProtected           Reason = "Protected"
	ReasonNodeUnreachable     Reason = "NodeUnreachable"
	ReasonUnverified          Reason = "Unverified"
	ReasonReturning           Reason = "Returning"
	ReasonVolumeAttached      Reason = "VolumeAttached"
	ReasonDataMigrating       Reason = "DataMigrating"
	ReasonReplacementNotReady Reason = "ReplacementNotReady"
	ReasonSettling            Reason = "Settling"
	ReasonStaleView           Reason = "StaleView"
	ReasonPreDrainHook        Reason = "PreDrainHook"
	ReasonJobRunning          Reason = "JobRunning"
	ReasonDoNotDisrupt        Reason = "DoNotDisrupt"
	ReasonDrainOrder          Reason = "DrainOrder"
	ReasonFinalCheck          Reason = "FinalCheck"
)

// The reasons for which a roll is stuck. Only alerts have them.
const (
	ReasonRollFailed     Reason = "RollFailed"
	ReasonRollUnattended Reason = "RollUnattended"
	ReasonRollStalled    Reason = "RollStalled"
)

// Blocker is one thing that holds a drain.
type Blocker struct {
	Reason Reason `json:"reason"`
	// Workload is "namespace/name", where the blocker concerns one.
	Workload string `json:"workload,omitempty"`
	// Subject is the object at fault, such as a budget, a volume or a node.
	Subject string `json:"subject,omitempty"`
	Message string `json:"message"`
}

// WorkloadVerdict is what a verdict says of one workload.
type WorkloadVerdict struct {
	UID       string   `json:"uid"`
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Host      string   `json:"host,omitempty"`
	Owner     string   `json:"owner,omitempty"`
	Status    Status   `json:"status"`
	Evidence  Evidence `json:"evidence,omitempty"`
	Detail    string   `json:"detail,omitempty"`
	Grace     Duration `json:"grace,omitempty"`
	// JoinedAt, AskedAt and ProvenAt are when allclear first saw it, saw it asked to stop, and had the proof.
	JoinedAt time.Time `json:"joinedAt,omitzero"`
	AskedAt  time.Time `json:"askedAt,omitzero"`
	ProvenAt time.Time `json:"provenAt,omitzero"`
	Exit
}

// Counts totals a verdict's lists, also where an announcement has cut them.
type Counts struct {
	Running    int `json:"running"`
	Stopping   int `json:"stopping"`
	Stopped    int `json:"stopped"`
	Unverified int `json:"unverified"`
	Ignored    int `json:"ignored"`
	Killed     int `json:"killed"`
	Blockers   int `json:"blockers"`
	Harm       int `json:"harm"`
}

// Left is how many workloads in scope are not proven to have stopped.
func (c Counts) Left() int { return c.Running + c.Stopping + c.Unverified }

// Verdict is where a drain stands, and why.
type Verdict struct {
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	Target  Target `json:"target"`
	State   State  `json:"state"`
	Subject string `json:"subject"`
	// Evidence is the weakest grade among the workloads and the machine. Only a complete verdict has it.
	Evidence Evidence `json:"evidence,omitempty"`
	// Reason says why a drain ended without completing.
	Reason      string    `json:"reason,omitempty"`
	StartedAt   time.Time `json:"startedAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
	EndedAt     time.Time `json:"endedAt,omitzero"`
	Deadline    time.Time `json:"deadline,omitzero"`
	NodeChecked bool      `json:"nodeChecked"`
	By          string    `json:"by,omitempty"`
	Tool        string    `json:"tool,omitempty"`
	// Uncounted is set when the kubelet's list came without its metrics, which show a pod that has yet to start.
	Uncounted bool `json:"uncounted,omitempty"`
	// ReturnedAt is set if the machine had lately been cut off, so that work whose records went meanwhile was only
	// waited out. HistoryCut is set if the orchestrator no longer tells whether it had.
	ReturnedAt time.Time `json:"returnedAt,omitzero"`
	HistoryCut bool      `json:"historyCut,omitempty"`
	// Actor is the identity under which allclear changed the cluster. WatchedBy opened the drain only to wait for it.
	Actor     string `json:"actor,omitempty"`
	WatchedBy string `json:"watchedBy,omitempty"`
	// FailedHook is the step after the drain that failed, and has not succeeded since. No announcement has it.
	FailedHook HookStage `json:"failedHook,omitempty"`
	// Damage says what the drain's log has lost.
	Damage string `json:"damage,omitempty"`
	// Heard is how a node's drain heard from the machine. It is empty if it has not.
	Heard Sign `json:"heard,omitempty"`
	// ReportedDoneAt is when the orchestrator itself called the drain done.
	ReportedDoneAt time.Time `json:"reportedDoneAt,omitzero"`
	// Attestations are those that the verdict rests on.
	Attestations []Statement `json:"attestations,omitempty"`
	Policy       Policy      `json:"policy"`
	Counts       Counts      `json:"counts"`
	// Truncated is set when Workloads, Blockers or Harm was cut to fit a message.
	Truncated bool              `json:"truncated,omitempty"`
	Workloads []WorkloadVerdict `json:"workloads"`
	Blockers  []Blocker         `json:"blockers"`
	// Harm is what the drain has hurt, as far as its credentials show.
	Harm []Harm `json:"harm"`
	// Owed is what the drain has changed and not undone, but for a complete drain's closing. No announcement has it.
	Owed []Change `json:"owed,omitempty"`
}
