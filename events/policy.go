package events

import (
	"fmt"
	"time"
)

// Duration is a time.Duration that JSON shows as text, such as "1m30s".
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("duration: %w", err)
	}
	*d = Duration(parsed)
	return nil
}

// Policy is how a drain is run and what it must see before it completes. Each field mirrors a flag.
type Policy struct {
	// Act is set when allclear closes the target and asks its workloads to stop. Otherwise it only observes.
	Act bool `json:"act,omitempty"`

	AcceptPresumed   bool `json:"acceptPresumed,omitempty"`
	FailOnKilled     bool `json:"failOnKilled,omitempty"`
	SkipVolumes      bool `json:"skipVolumes,omitempty"`
	SkipData         bool `json:"skipData,omitempty"`
	WaitReplacements bool `json:"waitReplacements,omitempty"`
	// Reopens excuses replacements that have no place, because a roll will reopen the node and then wait for them.
	Reopens bool     `json:"reopens,omitempty"`
	Settle  Duration `json:"settle,omitempty"`
	// RequireNodeCheck makes the kubelet's own list a condition of complete.
	RequireNodeCheck bool `json:"requireNodeCheck,omitempty"`
	// PreDrain keeps the drain from touching the cluster until a pre-drain hook has succeeded.
	PreDrain bool `json:"preDrain,omitempty"`

	Force           bool `json:"force,omitempty"`
	DeleteEmptyDir  bool `json:"deleteEmptyDir,omitempty"`
	DisableEviction bool `json:"disableEviction,omitempty"`
	EvictDaemons    bool `json:"evictDaemons,omitempty"`
	RefuseDaemons   bool `json:"refuseDaemons,omitempty"`
	// GracePeriod replaces each pod's own grace period, unless it is zero.
	GracePeriod Duration `json:"gracePeriod,omitempty"`

	// Gentle starts replacements first, waits for work that cannot be repeated, and evicts in order.
	Gentle bool `json:"gentle,omitempty"`
	// PodRules holds the rules of --rules, as JSON.
	PodRules string `json:"podRules,omitempty"`
	// ExcludeFromBalancers takes the node out of load balancers, once the replacements are ready.
	ExcludeFromBalancers bool `json:"excludeFromBalancers,omitempty"`
	// BalancerDelay is how long they then get to let go of it, before any eviction.
	BalancerDelay Duration `json:"balancerDelay,omitempty"`

	// Guard is set once a service answers another tool's evictions for the drain.
	Guard Guard `json:"guard,omitzero"`

	// KillAfter is Nomad's drain deadline: zero for Nomad's default, negative for none.
	KillAfter    Duration `json:"killAfter,omitempty"`
	IgnoreSystem bool     `json:"ignoreSystem,omitempty"`
}
