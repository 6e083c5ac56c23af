package projectors

import "github.com/allclear-io/allclear/events"

// Guide explains a blocker's reason to someone who meets it for the first time.
type Guide struct {
	Means  string `json:"means"`
	WayOut string `json:"wayOut"`
}

// Guides has one for every reason.
var Guides = map[events.Reason]Guide{
	events.ReasonTargetOpen:          {"The target still admits new work.", "Close it: cordon the node or scale the workload down. allclear drain does that for you."},
	events.ReasonRunning:             {"Nothing has asked the workload to stop.", "Run allclear drain, or check that the tool which drains is still at work."},
	events.ReasonStopping:            {"The workload has been asked to stop, and has not yet.", "Wait for its grace period. If that has passed, look at the node's agent and container runtime."},
	events.ReasonDisruptionBudget:    {"A disruption budget forbids the eviction.", "Make more replicas ready, or have the owner relax the budget. allclear drain --replace --disable-eviction gets round it."},
	events.ReasonEvictionRefused:     {"The API server, or a webhook, refuses the eviction.", "Mend what the message names. allclear keeps trying."},
	events.ReasonProtected:           {"Evicting the pod would lose it or its data.", "Stop it yourself, or run allclear drain --replace with the flag that the message names."},
	events.ReasonReturning:           {"Its controller keeps putting the pod back on this node.", "Remove its toleration or fixed node name, or scale its owner down."},
	events.ReasonNodeUnreachable:     {"The machine is silent, so nobody knows what runs on it.", "Bring it back. If you know that it is off, run allclear attest."},
	events.ReasonUnverified:          {"The workload's record is gone, but nothing shows that its process is.", "Give allclear the right to read the kubelet's list. Or look on the machine, and run allclear attest."},
	events.ReasonVolumeAttached:      {"A volume is still attached to the machine.", "Look at its CSI driver. allclear drain --replace --wait-volumes=false does not wait for it."},
	events.ReasonReplacementNotReady: {"The replacement is not ready elsewhere.", "Make room for it, or mend what keeps it from starting. A gentle drain lets the old pod go if you annotate it allclear.io/drain=evict."},
	events.ReasonJobRunning:          {"A gentle drain lets a Job finish.", "Wait, or annotate the pod allclear.io/drain=evict to cut it off."},
	events.ReasonDoNotDisrupt:        {"The pod is marked as one to wait for.", "Wait, remove the mark, or annotate the pod allclear.io/drain=evict."},
	events.ReasonDrainOrder:          {"The pod goes in a later wave.", "Free what holds the pods before it."},
	events.ReasonPreDrainHook:        {"The pre-drain hook has not finished.", "If its command was interrupted, run that command again."},
	events.ReasonDataMigrating:       {"A disk is being copied to another machine.", "Keep the node on until the copy is done."},
	events.ReasonSettling:            {"The drain pauses, in case more work arrives.", "Wait."},
	events.ReasonStaleView:           {"allclear cannot see the cluster.", "Mend the connection or the rights that the message names. allclear keeps trying."},
	events.ReasonFinalCheck:          {"The final read of the cluster is due.", "Run allclear wait, drain or serve, one of which must make it."},
	events.ReasonRollFailed:          {"A roll has stopped, and has left a node closed.", "Mend the cause and run its command again, or go on without the node after allclear roll skip."},
	events.ReasonRollUnattended:      {"No command runs the roll.", "Run its command again, or end it with allclear roll abort."},
	events.ReasonRollStalled:         {"A roll makes no progress.", "Free what it waits for, or go on without the node with allclear roll skip."},
}
