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
	// ActionMigrate is Nomad's own drain of a node, which ActionClose starts. It is logged only as what an undo is of.
	ActionMigrate ActionKind = "migrate"
	// ActionHalt undoes a change that a drain does not leave behind: ActionDetach or ActionMigrate.
	ActionHalt ActionKind = "halt"
	// ActionRestore undoes any change, on a person's or a roll's command.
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
	// Of is the change that an ActionHalt or ActionRestore undoes. Without it, that undoes all that it may.
	Of ActionKind `json:"of,omitempty"`
	// UID is the workload's, for ActionStop, ActionDetach and the undo of that.
	UID string `json:"uid,omitempty"`
	// Undo is what the adapter needs to undo the action.
	Undo string `json:"undo,omitempty"`
	// Detail is why it failed, or what it did.
	Detail string `json:"detail,omitempty"`
}

// Change is one that a drain has made in a cluster, or may have, and that has not been undone.
type Change struct {
	Kind ActionKind `json:"kind"`
	// UID and Workload, as "namespace/name", say which workload was changed.
	UID      string `json:"uid,omitempty"`
	Workload string `json:"workload,omitempty"`
	// Undo is what the adapter needs to undo it, if the cluster itself does not say.
	Undo string `json:"undo,omitempty"`
	// Due is set once any allclear that may act undoes it unasked.
	Due bool `json:"due"`
	// Fault is why the last try to undo it failed.
	Fault string `json:"fault,omitempty"`
}
