package events

// Guard is how a drain answers the evictions of the tool that runs it. Only a service sets it.
type Guard struct {
	// Gentle refuses an eviction for as long as a gentle drain would not make it.
	Gentle bool `json:"gentle,omitempty"`
	// Hold refuses that of the guard's own pod, until what the tool has asked for is proven stopped.
	Hold bool `json:"hold,omitempty"`
	// Patience limits both. Zero leaves it to the tool.
	Patience Duration `json:"patience,omitempty"`
}

// On reports whether anything is guarded.
func (g Guard) On() bool { return g.Gentle || g.Hold }

// MarkGuard is the annotation that switches the guard off for a node, with the value "off".
const MarkGuard = "allclear.io/guard"

// Answer is what the guard says to an eviction.
type Answer string

// The answers.
const (
	Allowed Answer = "allowed"
	Refused Answer = "refused"
	// GaveWay allows it only because the guard's patience has ended.
	GaveWay Answer = "gave-way"
)

// Eviction is another tool's request to evict a pod, with the guard's answer.
type Eviction struct {
	UID string `json:"uid"`
	// Workload is "namespace/name".
	Workload string `json:"workload"`
	// OfGuard is set for the guard's own pod, whose eviction would let the tool go on.
	OfGuard bool `json:"ofGuard,omitempty"`
	// By is who the API server took the tool for.
	By string `json:"by,omitempty"`
	// ClosedRev is the node's revision at the closing that it belongs to, where that is known.
	ClosedRev uint64 `json:"closedRev,omitempty"`
	Answer    Answer `json:"answer"`
	// Cause is why it is refused, or would have been.
	Cause Blocker `json:"cause,omitzero"`
}
