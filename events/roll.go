package events

import "time"

// RollState is how a roll stands. The last three are final, except that a failed roll runs again under its name.
type RollState string

// The states of a roll.
const (
	RollRunning  RollState = "running"
	RollPaused   RollState = "paused"
	RollComplete RollState = "complete"
	RollAborted  RollState = "aborted"
	RollFailed   RollState = "failed"
)

// Ended reports whether the state is final.
func (s RollState) Ended() bool { return s != RollRunning && s != RollPaused }

// RollStep is what a roll is doing with one target.
type RollStep string

// The steps. A roll leaves out those that its terms do not ask for.
const (
	StepPending      RollStep = "pending"
	StepDrain        RollStep = "drain"
	StepPostDrain    RollStep = "post-drain"
	StepReboot       RollStep = "reboot"
	StepNewNode      RollStep = "new-node"
	StepDaemons      RollStep = "daemonsets"
	StepVerify       RollStep = "verify"
	StepRestore      RollStep = "restore"
	StepReplacements RollStep = "replacements"
	StepDone         RollStep = "done"
	// StepSetAside: its drain timed out, or someone skipped it. It is still to do.
	StepSetAside RollStep = "set-aside"
	// StepLeftOut: it is no longer the roll's to do, or never was.
	StepLeftOut RollStep = "left-out"
)

// RollTerms are what the roll's latest command asked for.
type RollTerms struct {
	AtOnce int `json:"atOnce"`
	// PostDrain is a digest of the hook, whose text may hold a secret.
	PostDrain         string `json:"postDrain,omitempty"`
	ExpectReboot      bool   `json:"expectReboot,omitempty"`
	ExpectReplacement bool   `json:"expectReplacement,omitempty"`
	WaitDaemons       bool   `json:"waitDaemonsets,omitempty"`
	Verify            bool   `json:"verify,omitempty"`
	Restore           bool   `json:"restore,omitempty"`
	// EvictsDaemons is set where DaemonSet pods or system jobs come back only once the node is reopened.
	EvictsDaemons bool `json:"evictsDaemons,omitempty"`
	// MaxDown is a count of nodes, or with MaxDownPercent a share of them. Zero is no limit.
	MaxDown        int    `json:"maxDown,omitempty"`
	MaxDownPercent bool   `json:"maxDownPercent,omitempty"`
	MaxFailures    int    `json:"maxFailures,omitempty"`
	ByZone         bool   `json:"byZone,omitempty"`
	Window         string `json:"window,omitempty"`
	// Taints is set if the nodes still to do are tainted.
	Taints bool `json:"taints,omitempty"`
}

// RollTarget is one target of a roll, and all that resuming it needs.
type RollTarget struct {
	Target Target   `json:"target"`
	UID    string   `json:"uid,omitempty"`
	Zone   string   `json:"zone,omitempty"`
	Step   RollStep `json:"step"`
	// Drain is the ID of its latest drain, and Boot the machine's boot when that was complete.
	Drain string `json:"drain,omitempty"`
	Boot  string `json:"boot,omitempty"`
	// Uptime is the machine's then, where its boot is known only by its own clock.
	Uptime Duration `json:"uptime,omitempty"`
	// Daemons were ready before it was touched.
	Daemons []Daemon `json:"daemons,omitempty"`
	// LeftEmpty is set if it was done, and was then still closed with nothing running.
	LeftEmpty bool `json:"leftEmpty,omitempty"`
	// Error is why its step failed, or why it was set aside.
	Error string `json:"error,omitempty"`
	// Reason is why it was left out.
	Reason string `json:"reason,omitempty"`

	// Closed is set from when the roll takes it down until the roll reopens it, or finds it open.
	Closed bool `json:"closed"`
	// Owed is set if that closing is the roll's own, or inherited. Only then may the roll undo it.
	Owed bool `json:"owed,omitempty"`
	// Hook is how far its post-drain hook has got.
	Hook HookProgress `json:"hook,omitempty"`
	// Unpassed holds the checks that it still owed when a command without them took it up.
	Unpassed []RollStep `json:"unpassed,omitempty"`
	// Skipped is set if a person set it aside. A rerun leaves it there while StaysAside is set.
	Skipped    bool `json:"skipped,omitempty"`
	StaysAside bool `json:"staysAside,omitempty"`
	// Replacement is the node that took its place.
	Replacement *RollNode `json:"replacement,omitempty"`

	// Drains are all that it has had in the roll, oldest first, and Harm is what they hurt.
	Drains []string `json:"drains,omitempty"`
	Harm   []Harm   `json:"harm,omitempty"`
	// StartedAt is when it was first admitted, and ClearedAt when its latest drain was complete.
	StartedAt time.Time `json:"startedAt,omitzero"`
	ClearedAt time.Time `json:"clearedAt,omitzero"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
}

// RollNode names a target as its cluster does.
type RollNode struct {
	Target Target `json:"target"`
	UID    string `json:"uid"`
}

// HookProgress is empty until a hook has begun.
type HookProgress string

// How far a hook has got.
const (
	// HookBegun: it runs, or was cut off.
	HookBegun  HookProgress = "begun"
	HookFailed HookProgress = "failed"
	HookPassed HookProgress = "passed"
)

// Daemon is a node's pod of a DaemonSet, or its allocation of a system job.
type Daemon struct {
	Owner string `json:"owner"`
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
	// Life changes whenever one of its processes starts anew.
	Life string `json:"life,omitempty"`
	// Lag is how long its readiness probes may take to notice a fault.
	Lag     Duration `json:"lag,omitempty"`
	Trouble string   `json:"trouble,omitempty"`
}
