package wire

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/allclear-io/allclear/events"
)

// Flags returns the policy as the values of the flags that set it.
func Flags(p events.Policy) map[string]string {
	accept := events.Attested
	if p.AcceptPresumed {
		accept = events.Presumed
	}
	on := strconv.FormatBool
	return map[string]string{
		"accept": string(accept), "fail-on-killed": on(p.FailOnKilled),
		"wait-volumes": on(!p.SkipVolumes), "wait-data": on(!p.SkipData),
		"wait-replacements": on(p.WaitReplacements), "settle": p.Settle.String(), "pre-drain": on(p.PreDrain),
		"force": on(p.Force), "delete-emptydir-data": on(p.DeleteEmptyDir), "disable-eviction": on(p.DisableEviction),
		"evict-daemonsets": on(p.EvictDaemons), "ignore-daemonsets": on(!p.RefuseDaemons),
		"grace-period": p.GracePeriod.String(),
		"deadline":     p.KillAfter.String(), "no-deadline": on(p.KillAfter < 0), "ignore-system": on(p.IgnoreSystem),
	}
}

// Conflicts describes each named flag whose value is not the open drain's.
func (r *Request) Conflicts(open events.Policy) []string {
	wanted, actual := Flags(r.Policy), Flags(open)
	var conflicts []string
	for _, flag := range slices.Sorted(slices.Values(r.Named)) {
		if wanted[flag] != actual[flag] {
			conflicts = append(conflicts, fmt.Sprintf("--%s is %s, not %s", flag, actual[flag], wanted[flag]))
		}
	}
	return conflicts
}
