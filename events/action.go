package events

// ActionKind is a change that allclear makes in a cluster.
type ActionKind string

// The kinds of action. Later releases may add some.
const (
	// ActionClose cordons, scales to zero or stops the target, or starts Nomad's drain.
	ActionClose ActionKind = "close"
	// ActionStop asks one workload to stop.
	ActionStop ActionKind = "stop"
	// ActionDetach takes one workload from its owner, which then starts its replacement.
	ActionDetach ActionKind = "detach"
	// ActionExclude takes the node out of load balancers.
	ActionExclude ActionKind = "exclude"
	// ActionHalt follows a drain that ended unfinished. It stops Nomad's own drain, and undoes ActionDetach.
	ActionHalt ActionKind = "halt"
	// ActionRestore undoes ActionClose, ActionExclude and ActionDetach.
	ActionRestore ActionKind = "restore"
)

// ActionStage says how far an action has got.
type ActionStage string

// The stages. The intent is stored before the cluster is touched, so an intent with no result may have taken effect.
const (
	ActionIntended ActionStage = "intended"
	ActionDone     ActionStage = "done"
	ActionFailed   ActionStage = "failed"
)

// Action is the intent to change a cluster, or the result.
type Action struct {
	Kind  ActionKind  `json:"kind"`
	Stage ActionStage `json:"stage"`
	// UID is the workload's, for ActionStop and ActionDetach.
	UID string `json:"uid,omitempty"`
	// Undo is what the adapter needs to undo the action.
	Undo string `json:"undo,omitempty"`
	// Detail is why it failed, or what it did.
	Detail string `json:"detail,omitempty"`
}
