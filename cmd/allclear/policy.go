package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/remote"
	"github.com/allclear-io/allclear/internal/wire"
)

// policyFlags are the flags that set a drain's terms.
type policyFlags struct {
	set    *pflag.FlagSet
	policy events.Policy

	timeout       time.Duration
	accept        string
	ignoreDaemons bool
	graceSeconds  int
}

func (f *policyFlags) register(flags *pflag.FlagSet, intent intent) {
	f.set, f.policy.Act, f.ignoreDaemons, f.graceSeconds = flags, bool(intent), true, -1
	flags.DurationVar(&f.timeout, "timeout", 0,
		"give up after this long, with exit code 3; a limit, never a delay, and nothing is forced (default none)")
	flags.StringVar(&f.accept, "accept", string(events.Attested),
		"weakest evidence that counts: attested, or presumed, which a hung container runtime can fool")
	if intent == observing {
		return
	}
	flags.BoolVar(&f.policy.Force, "force", false, "also evict pods that no controller would replace")
	flags.BoolVar(&f.policy.DeleteEmptyDir, "delete-emptydir-data", false, "also evict pods with an emptyDir, whose data is lost")
	flags.BoolVar(&f.ignoreDaemons, "ignore-daemonsets", true, "leave DaemonSet pods running; if false, refuse a node that has any")
	flags.IntVar(&f.graceSeconds, "grace-period", -1, "seconds that each pod gets to stop, at least 1; if negative, the pod's own")
	flags.BoolVar(&f.policy.DisableEviction, "disable-eviction", false, "delete pods in place of evicting them, which bypasses disruption budgets")
}

// request returns the terms as a request that has no target yet.
func (f *policyFlags) request() (wire.Request, error) {
	policy := f.policy
	if f.timeout < 0 {
		return wire.Request{}, wire.Usagef("--timeout cannot be negative")
	}
	switch events.Evidence(f.accept) {
	case events.Presumed:
		policy.AcceptPresumed = true
	case events.Attested:
	default:
		return wire.Request{}, wire.Usagef("--accept %q: use attested or presumed", f.accept)
	}
	policy.RefuseDaemons = !f.ignoreDaemons
	if f.graceSeconds >= 0 {
		policy.GracePeriod = events.Duration(time.Duration(min(max(f.graceSeconds, 1), 1<<31-1)) * time.Second)
	}
	request := wire.Request{Policy: policy, Timeout: events.Duration(f.timeout), By: remote.Self()}
	for name := range wire.Flags(policy) {
		if f.set.Changed(name) {
			request.Named = append(request.Named, name)
		}
	}
	return request, nil
}
