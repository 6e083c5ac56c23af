package events

import "time"

// RollFormat is the version of the rolls' log.
const RollFormat = 1

// RollState is how a roll stands. The last three are final.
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
	StepDaemons      RollStep = "daemonsets"
	StepVerify       RollStep = "verify"
	StepRestore      RollStep = "restore"
	StepReplacements RollStep = "replacements"
	StepDone         RollStep = "done"
	// StepSetAside: its drain timed out, and it was reopened.
	StepSetAside RollStep = "set-aside"
)

// RollTerms are what the roll's latest command asked for.
type RollTerms struct {
	AtOnce int `json:"atOnce"`
	// PostDrain is a digest of the hook, whose text may hold a secret.
	PostDrain    string `json:"postDrain,omitempty"`
	ExpectReboot bool   `json:"expectReboot,omitempty"`
	WaitDaemons  bool   `json:"waitDaemonsets,omitempty"`
	Verify       bool   `json:"verify,omitempty"`
	Restore      bool   `json:"restore,omitempty"`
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
	// Daemons were ready before it was touched.
	Daemons []Daemon `json:"daemons,omitempty"`
	// LeftEmpty is set if it was done, and was then still closed with nothing running.
	LeftEmpty bool `json:"leftEmpty,omitempty"`
	// Error is why its step failed, or why it was set aside.
	Error string `json:"error,omitempty"`
}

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

// RollChange is the type of a RollEvent.
type RollChange string

// The changes.
const (
	RollOpen RollChange = "open"
	// RollAttach: a command has taken the roll over.
	RollAttach   RollChange = "attach"
	RollProgress RollChange = "progress"
	RollPause    RollChange = "pause"
	RollResume   RollChange = "resume"
	RollAbort    RollChange = "abort"
	RollFinish   RollChange = "finish"
	RollFail     RollChange = "fail"
)

// RollEvent is one entry in a cluster's log of rolls.
type RollEvent struct {
	Format int    `json:"v"`
	Roll   string `json:"roll"`
	// N counts the roll's own events from 1, so that a loss shows.
	N      int        `json:"n"`
	At     time.Time  `json:"at"`
	Change RollChange `json:"type"`
	By     string     `json:"by,omitempty"`
	// Run tells apart the commands that have run the roll. Only the latest may change its targets.
	Run string `json:"run,omitempty"`
	// Key, which is the same whenever the same command is typed, Site and Resumes belong to an opening.
	Key     string     `json:"key,omitempty"`
	Site    Site       `json:"site,omitzero"`
	Resumes string     `json:"resumes,omitempty"`
	Terms   *RollTerms `json:"terms,omitempty"`
	// Targets replace the roll's, from the index From on.
	Targets []RollTarget `json:"targets,omitempty"`
	From    int          `json:"from,omitempty"`
	Reason  string       `json:"reason,omitempty"`
}
