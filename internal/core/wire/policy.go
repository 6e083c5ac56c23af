package wire

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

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
		"require-node-check": on(p.RequireNodeCheck),
		"force":              on(p.Force), "delete-emptydir-data": on(p.DeleteEmptyDir), "disable-eviction": on(p.DisableEviction),
		"evict-daemonsets": on(p.EvictDaemons), "ignore-daemonsets": on(!p.RefuseDaemons),
		"gentle": on(p.Gentle), "rules": p.PodRules, "exclude-from-load-balancers": on(p.ExcludeFromBalancers),
		"grace-period": p.GracePeriod.String(),
		"deadline":     p.KillAfter.String(), "no-deadline": on(p.KillAfter < 0), "ignore-system": on(p.IgnoreSystem),
	}
}

// Conflicts describes each named flag whose value is not the open drain's.
func (r *Request) Conflicts(open events.Policy) []string {
	wanted := Flags(r.Policy)
	actual := Flags(open)
	var conflicts []string
	for _, flag := range slices.Sorted(slices.Values(r.Named)) {
		switch {
		case wanted[flag] == actual[flag]:
		case wanted[flag] == "true":
			conflicts = append(conflicts, "it runs without --"+flag)
		case flag == "rules":
			conflicts = append(conflicts, "it has other --rules")
		default:
			conflicts = append(conflicts, fmt.Sprintf("it has --%s=%s where you gave %s", flag, actual[flag], wanted[flag]))
		}
	}
	return conflicts
}

// Differences returns the flags that the policy has and the other does not, as they would be typed.
func Differences(policy, other events.Policy) []string {
	have := Flags(policy)
	others := Flags(other)
	var flags []string
	for _, flag := range slices.Sorted(maps.Keys(have)) {
		if have[flag] != others[flag] {
			flags = append(flags, strings.TrimSuffix("--"+flag+"="+have[flag], "=true"))
		}
	}
	return flags
}

// Shortchanged reports whether the drain completed without a gate that the caller counted on,
// because another command switched that off. The caller must then ask again.
func (r Reply) Shortchanged(verdict events.Verdict) bool {
	then := r.Policy
	now := verdict.Policy
	return then != nil && verdict.State == events.Complete && (verdict.Evidence == events.Presumed && !then.AcceptPresumed ||
		now.SkipVolumes && !then.SkipVolumes || now.SkipData && !then.SkipData && verdict.Target.Kind == events.KindNomadNode)
}
