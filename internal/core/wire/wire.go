// Package wire holds what a command asks of the engine and gets back, in one process or over NATS.
package wire

import (
	"context"
	"fmt"
	"strconv"

	"github.com/allclear-io/allclear/events"
)

// Service is the side of allclear that writes. Reading goes straight to the log.
type Service interface {
	// Open starts a drain of the target, or joins the one that is open.
	Open(ctx context.Context, request Request) (Reply, error)
	// Predict says what a drain would meet, and changes nothing.
	Predict(ctx context.Context, request Request) (Forecast, error)
	// Machines returns the nodes that the target's name or selector picks.
	Machines(ctx context.Context, request Request) ([]Machine, error)
	// Tell adds a person's statement or a hook's outcome to a drain.
	Tell(ctx context.Context, instruction Instruction) (Reply, error)
	// Restore undoes allclear's own closing of the target.
	Restore(ctx context.Context, request Request) (Reply, error)
}

// Request names a target, and the terms wanted for its drain.
type Request struct {
	Target events.Target `json:"target"`
	Policy events.Policy `json:"policy"`
	// Defaults lists those policy flags that a file gave. They yield to an open drain's, unless they ask for more.
	Defaults []string `json:"defaults,omitempty"`
	// Named lists the policy flags that the caller gave. Only those can conflict with an open drain's.
	Named   []string        `json:"named,omitempty"`
	Timeout events.Duration `json:"timeout,omitempty"`
	By      string          `json:"by,omitempty"`
	// Rehearsal, if set, asks a forecast for the plan too, which takes a read of the whole cluster.
	Rehearsal *Rehearsal `json:"rehearsal,omitempty"`
	// Survey asks for that in place of a forecast. The target is then a node with no name, in the namespace or in all.
	Survey bool `json:"survey,omitempty"`
	// Glance asks a forecast only for its Stops and Presence. It takes Recordless too.
	Glance bool `json:"glance,omitempty"`
	// Daemons and Awaited ask Machines, for one node, for its daemons and for what those owners lack.
	Daemons bool           `json:"daemons,omitempty"`
	Awaited []events.Owner `json:"awaited,omitempty"`
	// Missed asks which of those daemons' owners have been removed, and Recordless what the node runs without a record.
	Missed     []events.Daemon `json:"missed,omitempty"`
	Recordless bool            `json:"recordless,omitempty"`
	// Replace ends an open drain of the target, which this one then inherits from.
	Replace bool `json:"replace,omitempty"`
}

// Rehearsal places a forecast in its batch.
type Rehearsal struct {
	// ID is the same for all of one command's, which may share one read of the cluster.
	ID string `json:"id"`
	// After names the nodes that would be closed and empty by then, in order.
	After []string `json:"after,omitempty"`
	// Reopened is set if the roll reopens those without waiting for this one.
	Reopened bool `json:"reopened,omitempty"`
}

// Instruction is a cancellation, an attestation, a hook's outcome or a roll's taint. Exactly one is set.
type Instruction struct {
	ID     string            `json:"id"`
	Cancel *events.Statement `json:"cancel,omitempty"`
	Attest *events.Statement `json:"attest,omitempty"`
	Hook   *events.Hook      `json:"hook,omitempty"`
	Taint  *Taint            `json:"taint,omitempty"`
}

// Reply says what a request did.
type Reply struct {
	ID string `json:"id,omitempty"`
	// Joined is set when the drain was open already, and keeps its own terms.
	Joined bool `json:"joined,omitempty"`
	// Policy has the gates that the caller can count on. An older service leaves it out.
	Policy *events.Policy `json:"policy,omitempty"`
	// Notes are for the person who asked.
	Notes []string `json:"notes,omitempty"`
}

// Machine is a node as a batch needs it.
type Machine struct {
	Target events.Target `json:"target"`
	// Boot is the boot ID, or where there is none the boot's time in Unix seconds.
	Boot string `json:"boot,omitempty"`
	// Uptime is set where Boot is a time.
	Uptime events.Duration `json:"uptime,omitempty"`
	Ready  bool            `json:"ready"`
	UID    string          `json:"uid,omitempty"`
	Closed bool            `json:"closed,omitempty"`
	// Foreign is set if it is closed, and not by allclear.
	Foreign    bool            `json:"foreign,omitempty"`
	Zone       string          `json:"zone,omitempty"`
	Daemons    []events.Daemon `json:"daemons,omitempty"`
	Shortfalls []string        `json:"shortfalls,omitempty"`
	Removed    []string        `json:"removed,omitempty"`
	Recordless []string        `json:"recordless,omitempty"`
}

// BootedSince reports whether the machine has restarted since it had that Boot.
func (m Machine) BootedSince(boot string) bool {
	const slack = 15 // seconds; a time worked out from an uptime wavers
	before, beforeErr := strconv.ParseInt(boot, 10, 64)
	after, afterErr := strconv.ParseInt(m.Boot, 10, 64)
	areTimes := beforeErr == nil && afterErr == nil && before > 1e9
	if areTimes {
		return after > before+slack
	}
	return m.Boot != "" && m.Boot != boot
}

// UsageError is a request that is wrong in itself, whatever the cluster's state.
type UsageError struct{ Message string }

func (e *UsageError) Error() string { return e.Message }

// Usagef returns a UsageError.
func Usagef(format string, args ...any) error { return &UsageError{fmt.Sprintf(format, args...)} }
