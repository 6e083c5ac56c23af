package events

import "time"

// Gates are the facts that a drain's gates are decided by. An observer reports those that the policy needs.
type Gates struct {
	Volumes []Volume `json:"volumes,omitempty"`
	Owners  []Owner  `json:"owners,omitempty"`
	// Children are a job's child jobs that have not finished.
	Children []string `json:"children,omitempty"`
	// Unprocessed is set while the scheduler has yet to act on the target's closing.
	Unprocessed bool `json:"unprocessed,omitempty"`
	// Omitted counts the volumes and owners that hold too, and were cut so that the event fits a message.
	Omitted int `json:"omitted,omitempty"`
}

// VolumeState is what ties a volume to a machine.
type VolumeState string

// The states of a volume.
const (
	// VolumeAttached: it has a VolumeAttachment.
	VolumeAttached VolumeState = "attached"
	// VolumeMounted: the node's agent lists it as in use, and it has no attachment.
	VolumeMounted VolumeState = "mounted"
	// VolumeClaimed: a Nomad allocation has a claim on it.
	VolumeClaimed VolumeState = "claimed"
	// VolumeUnknown: the credentials may not read its state.
	VolumeUnknown VolumeState = "unknown"
)

// Volume is a volume that is, or may be, on a machine in scope.
type Volume struct {
	Name  string      `json:"name,omitempty"`
	Host  string      `json:"host,omitempty"`
	State VolumeState `json:"state"`
	// Workload is "namespace/name" of the one in scope that used it, by that Claim, where that is known.
	Workload string `json:"workload,omitempty"`
	Claim    string `json:"claim,omitempty"`
	// Staying is set when a workload outside the scope uses it there.
	Staying bool `json:"staying,omitempty"`
	// Fault is why detaching fails, or why the state is unknown.
	Fault string `json:"fault,omitempty"`
}

// Controller is what makes a workload and its replacements. It is in the workload's namespace.
type Controller struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Group is what the workload counts towards: a ReplicaSet's Deployment, or a Nomad job's task group.
	Group string `json:"group,omitempty"`
}

// Owner is how a controller that has lost workloads to the drain stands.
type Owner struct {
	Name string `json:"name"`
	// Lost counts its workloads in scope, and Workload names one.
	Lost     int    `json:"lost"`
	Workload string `json:"workload"`
	// Wanted is how many it wants, and Before how many it had, where they are known.
	Wanted *int `json:"wanted,omitempty"`
	Before int  `json:"before,omitempty"`
	// Placed counts its workloads outside the scope, and Ready those of them that serve.
	Placed int `json:"placed"`
	Ready  int `json:"ready"`
	// Fresh and Starting count those made since it lost the first, that are and are not ready.
	Fresh    int `json:"fresh,omitempty"`
	Starting int `json:"starting,omitempty"`
	// Unplaced counts those that the scheduler has no place for. Group then finds them again.
	Unplaced int    `json:"unplaced,omitempty"`
	Group    string `json:"group,omitempty"`
	// Undated is set where the orchestrator does not say which those are.
	Undated bool `json:"undated,omitempty"`
	// Trouble is why one is not ready.
	Trouble string `json:"trouble,omitempty"`
}

// CopyStage is how far the replacement has got that copies a workload's disk before it starts.
type CopyStage string

// The stages of a copy.
const (
	CopyPending CopyStage = "pending"
	CopyStarted CopyStage = "started"
	// CopyUnlinked: the workload was stopped with no replacement linked to it.
	CopyUnlinked CopyStage = "unlinked"
	// CopyPurged and CopyAbandoned: the replacement was purged, or ended, before it was seen to start.
	CopyPurged    CopyStage = "purged"
	CopyAbandoned CopyStage = "abandoned"
)

// Reach is whether the machine that a disk is copied from could be reached.
type Reach string

// The reaches. It is empty where the machine is up, and was not asked.
const (
	// ReachAnswers: its agent answered after the replacement had started.
	ReachAnswers Reach = "answers"
	// ReachSilent: asking its agent failed, in a way that says nothing about it.
	ReachSilent Reach = "silent"
	// ReachGone: the orchestrator has no way to its agent.
	ReachGone Reach = "gone"
	// ReachDown: the orchestrator calls it down.
	ReachDown Reach = "down"
)

// Copy is the move of a workload's disk to its replacement's machine.
type Copy struct {
	Stage CopyStage `json:"stage"`
	// Replacement is the UID of the one that copies, on the machine To.
	Replacement string `json:"replacement,omitempty"`
	To          string `json:"to,omitempty"`
	// StartedAt is when the replacement started, and DownAt when the orchestrator called the source down.
	StartedAt time.Time `json:"startedAt,omitzero"`
	DownAt    time.Time `json:"downAt,omitzero"`
	Source    Reach     `json:"source,omitempty"`
	// Fault is why the source is silent.
	Fault string `json:"fault,omitempty"`
	// Earlier is set when the workload had stopped before the drain.
	Earlier bool `json:"earlier,omitempty"`
}
