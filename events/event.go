// Package events holds allclear's vocabulary: the events of a drain's log, the verdict, their JSON
// and the subjects that verdicts are announced on.
package events

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Format is the version of the events that every release reads. A drain that needs nothing newer is written in it.
const Format = 1

// NewestFormat is the newest that this release reads. It is written for a drain that a reader of Format would get wrong.
const NewestFormat = 2

// ErrNewerFormat marks an event that a later release wrote.
var ErrNewerFormat = errors.New("written by a newer allclear")

// Type says which of an Event's payloads is set.
type Type string

// The types of event. TypeDecision is the rules' output; all others are their input.
const (
	TypeOpened   Type = "opened"
	TypeTakeOver Type = "takeover"
	TypeTarget   Type = "target"
	TypeHost     Type = "host"
	TypeWorkload Type = "workload"
	TypeStall    Type = "stall"
	TypeView     Type = "view"
	TypeCheck    Type = "check"
	TypeTick     Type = "tick"
	TypeAttest   Type = "attest"
	TypeCancel   Type = "cancel"
	TypeHook     Type = "hook"
	TypeDecision Type = "decision"
)

// Event is one line of a drain's log.
type Event struct {
	Format int `json:"v"`
	// N counts from 1 within a drain, without gaps.
	N int `json:"n"`
	// At is when allclear recorded the event. It never runs backwards, and is the rules' only clock.
	At   time.Time `json:"at"`
	Type Type      `json:"type"`
	// Position is where a watch can resume: the log holds every change that matters up to it.
	Position uint64 `json:"position,omitempty"`
	// Rules, unless zero, is the version of the rules that decide the drain from this event on.
	// A log that names none is decided by version 1.
	Rules int `json:"rules,omitempty"`
	// Heard is the sign of life that the drained machine gave with this event.
	Heard Sign `json:"heard,omitempty"`
	// Gap is set when changes may have been missed, so that earlier signs of life no longer count.
	Gap bool `json:"gap,omitempty"`
	// Action is a change to the cluster. It comes with a tick, since an earlier release would set an event of a new type aside.
	Action *Action `json:"action,omitempty"`
	// Loss comes with a tick too.
	Loss *Loss `json:"loss,omitempty"`
	// Replicas comes with a tick too. Outage is the UID of a workload that was asked to stop as its owner's last ready one.
	Replicas *Replicas `json:"replicas,omitempty"`
	Outage   string    `json:"outage,omitempty"`
	// Eviction comes with a tick too, and so does Release, which says that the guard lets the tool go on.
	Eviction *Eviction `json:"eviction,omitempty"`
	Release  bool      `json:"release,omitempty"`
	// Doubt names an earlier drain whose lost events may have shown work that still runs.
	Doubt string `json:"doubt,omitempty"`

	Opened   *Opened      `json:"opened,omitempty"`
	TakeOver *Terms       `json:"takeover,omitempty"`
	Target   *TargetState `json:"target,omitempty"`
	Host     *Host        `json:"host,omitempty"`
	Workload *Workload    `json:"workload,omitempty"`
	Stall    *Stall       `json:"stall,omitempty"`
	View     *View        `json:"view,omitempty"`
	Check    *Check       `json:"check,omitempty"`
	Attest   *Statement   `json:"attest,omitempty"`
	Cancel   *Statement   `json:"cancel,omitempty"`
	Hook     *Hook        `json:"hook,omitempty"`
	Decision *Decision    `json:"decision,omitempty"`
}

// Validate reports why the rules cannot take the event.
func (e *Event) Validate() error {
	if e.Format > NewestFormat {
		return fmt.Errorf("%w: format %d, and this one reads up to %d", ErrNewerFormat, e.Format, NewestFormat)
	}
	if e.Format < 1 || e.N < 1 || e.At.IsZero() {
		return errors.New(`not an allclear event: it needs "v", "n" and "at"`)
	}
	var whole bool
	switch e.Type {
	case TypeOpened:
		whole = e.Opened != nil && e.Opened.ID != ""
	case TypeTakeOver:
		whole = e.TakeOver != nil
	case TypeTarget:
		whole = e.Target != nil
	case TypeHost:
		whole = e.Host != nil
	case TypeWorkload:
		whole = e.Workload != nil && e.Workload.UID != "" && e.Workload.Phase.known()
	case TypeStall:
		whole = e.Stall != nil
	case TypeView:
		whole = e.View != nil
	case TypeCheck:
		whole = e.Check != nil
	case TypeTick:
		whole = true
	case TypeAttest:
		whole = e.Attest != nil
	case TypeCancel:
		whole = e.Cancel != nil
	case TypeHook:
		whole = e.Hook != nil
	case TypeDecision:
		whole = e.Decision != nil && (e.Decision.State.Ended() || e.Decision.State == Draining || e.Decision.State == Waiting)
	default:
		return fmt.Errorf("unknown event type %.40q", e.Type)
	}
	if !whole {
		return fmt.Errorf("the %s event's content is missing or invalid", e.Type)
	}
	return nil
}

// Opened is the first event of every log.
type Opened struct {
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	Target  Target `json:"target"`
	// UID is the orchestrator's identity for the target. Another object of the same name is another target.
	UID  string `json:"uid"`
	Site Site   `json:"site,omitzero"`
	Terms
}

// Site tells one real cluster from another, whatever they are called.
type Site struct {
	// Endpoint is a hash of the API's address, which can be compared without asking the cluster.
	Endpoint string `json:"endpoint,omitempty"`
	// Identity holds the cluster's own identifiers. It is empty where the credentials cannot read them.
	Identity []string `json:"identity,omitempty"`
}

// Same reports whether both are one cluster: by identity where both have one, or else by address.
func (s Site) Same(other Site) bool {
	if len(s.Identity) == 0 || len(other.Identity) == 0 {
		return s.Endpoint == other.Endpoint
	}
	return slices.ContainsFunc(s.Identity, func(id string) bool { return slices.Contains(other.Identity, id) })
}

// Terms are what the command that opened or took over a drain asked for.
type Terms struct {
	Policy   Policy    `json:"policy"`
	Deadline time.Time `json:"deadline,omitzero"`
	By       string    `json:"by,omitempty"`
	// Actor is who the cluster took that command for, if it changes the cluster.
	Actor string `json:"actor,omitempty"`
}

// Statement is a person's word, with who gave it and why.
type Statement struct {
	By     string `json:"by"`
	Reason string `json:"reason,omitempty"`
	// Workload, as "namespace/name", confines an attestation to that lost task. It then says nothing of a machine.
	Workload string `json:"workload,omitempty"`
}

// HookStage says when a hook runs.
type HookStage string

// The stages, in their order. Only PreDrain bears on the verdict; the others are noted after it.
const (
	PreDrain HookStage = "pre-drain"
	// Cleared marks that a batch has seen the all-clear, and goes on to its follow-up.
	Cleared   HookStage = "cleared"
	PostDrain HookStage = "post-drain"
	Reboot    HookStage = "reboot"
	Restore   HookStage = "restore"
	// Finished marks a batch's work on the target as done, so that a resumed batch skips it.
	Finished HookStage = "finished"
	// BatchClosed marks that the batch will not be resumed.
	BatchClosed HookStage = "batch-closed"
)

// Hook is the outcome of a step that ran where the command was typed.
type Hook struct {
	Stage HookStage `json:"stage"`
	Took  Duration  `json:"took,omitempty"`
	// Error is empty on success.
	Error string `json:"error,omitempty"`
	By    string `json:"by,omitempty"`
	// Batch is the same whenever the same command is typed.
	Batch string `json:"batch,omitempty"`
	// Run tells apart the commands that reach the stage Cleared of one drain. Only the first goes on.
	Run string `json:"run,omitempty"`
	// Boot identifies the node's boot at the stage Cleared.
	Boot string `json:"boot,omitempty"`
	// LeftEmpty is set at the stage Finished if the target was still closed, with nothing running.
	LeftEmpty bool `json:"leftEmpty,omitempty"`
}

// Decision is a change of state.
type Decision struct {
	State    State    `json:"state"`
	Evidence Evidence `json:"evidence,omitempty"`
	Reason   string   `json:"reason,omitempty"`
}
