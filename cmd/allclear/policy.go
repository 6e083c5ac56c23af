package main

import (
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/text/podrules"
)

// policyFlags are the flags that set a drain's terms.
type policyFlags struct {
	set    *pflag.FlagSet
	policy events.Policy

	timeout             time.Duration
	accept              string
	ignoreDaemons       bool
	graceSeconds        int
	waitVolumes         bool
	waitData            bool
	killAfter           time.Duration
	noDeadline, replace bool
	rulesFile           string
}

func (f *policyFlags) register(flags *pflag.FlagSet, intent intent) {
	f.set = flags
	f.policy.Act = bool(intent)
	f.ignoreDaemons = true
	f.graceSeconds = -1
	flags.DurationVar(&f.timeout, "timeout", 0,
		"give up after this long, with exit code 3; a limit, never a delay, and nothing is forced (default none)")
	flags.StringVar(&f.accept, "accept", string(events.Attested),
		"weakest evidence that counts: attested, or presumed, which a hung container runtime can fool")
	flags.BoolVar(&f.waitData, "wait-data", true, "Nomad: wait until each migrating ephemeral disk has been copied away")
	flags.BoolVar(&f.waitVolumes, "wait-volumes", true, "wait until the workloads' volumes are detached; by default only for nodes")
	flags.BoolVar(&f.policy.WaitReplacements, "wait-replacements", false, "wait until replacements are ready elsewhere; by default only between the nodes of a batch")
	flags.DurationVar((*time.Duration)(&f.policy.Settle), "settle", 0, "a delay: pause this long after the last workload has stopped; any arrival restarts it")
	flags.BoolVar(&f.policy.FailOnKilled, "fail-on-killed", false, "fail, with exit code 5, if a workload is killed at the end of its grace period")
	flags.BoolVar(&f.policy.RequireNodeCheck, "require-node-check", false, "complete only once the kubelet's own list shows that nothing is left on the node")
	if intent == observing {
		return
	}
	flags.BoolVar(&f.replace, "replace", false, "end the target's open drain, and start one with these flags; nothing unproven is forgotten")
	flags.BoolVar(&f.policy.Force, "force", false, "Kubernetes: also evict pods that no controller would replace; Nomad: stop all allocations at once")
	flags.BoolVar(&f.policy.DeleteEmptyDir, "delete-emptydir-data", false, "also evict pods with an emptyDir, whose data is lost")
	flags.BoolVar(&f.ignoreDaemons, "ignore-daemonsets", true, "leave DaemonSet pods running; if false, refuse a node that has any")
	flags.BoolVar(&f.policy.EvictDaemons, "evict-daemonsets", false, "evict DaemonSet pods too, last, and keep them away with a taint that restore removes")
	flags.IntVar(&f.graceSeconds, "grace-period", -1, "seconds that each pod gets to stop, at least 1; if negative, the pod's own")
	flags.BoolVar(&f.policy.DisableEviction, "disable-eviction", false, "delete pods in place of evicting them, which bypasses disruption budgets")
	flags.BoolVar(&f.policy.Gentle, "gentle", false, "start replacements first, wait for Jobs and marked pods, and evict in order; on Nomad, set no deadline")
	flags.StringVar(&f.rulesFile, "rules", "", "with --gentle: a file that gives pods a treatment and an order, by namespace and labels")
	flags.BoolVar(&f.policy.ExcludeFromBalancers, "exclude-from-load-balancers", false, "label the node so that load balancers leave it out, once replacements are ready; restore undoes it")
	flags.DurationVar(&f.killAfter, "deadline", 0, "Nomad: stop what remains after this long (Nomad's default is 1h); unlike --timeout it kills work")
	flags.BoolVar(&f.noDeadline, "no-deadline", false, "Nomad: never stop remaining allocations by force")
	flags.BoolVar(&f.policy.IgnoreSystem, "ignore-system", false, "Nomad: leave system jobs running")
}

// request returns the terms as a request that has no target yet.
func (f *policyFlags) request() (wire.Request, error) {
	policy := f.policy
	policy.SkipVolumes = !f.waitVolumes
	if f.timeout < 0 || policy.Settle < 0 {
		return wire.Request{}, wire.Usagef("--timeout and --settle cannot be negative")
	}
	switch events.Evidence(f.accept) {
	case events.Presumed:
		policy.AcceptPresumed = true
	case events.Attested:
	default:
		return wire.Request{}, wire.Usagef("--accept %q: use attested or presumed", f.accept)
	}
	policy.RefuseDaemons = !f.ignoreDaemons
	policy.SkipData = !f.waitData
	policy.KillAfter = events.Duration(f.killAfter)
	switch given := f.set.Changed("deadline"); {
	case given && f.killAfter <= 0:
		return wire.Request{}, wire.Usagef("--deadline must be above zero; see --force and --no-deadline")
	case given && f.noDeadline, policy.Force && (given || f.noDeadline):
		return wire.Request{}, wire.Usagef("give only one of --deadline, --no-deadline and --force")
	case f.noDeadline:
		policy.KillAfter = -1
	}
	if f.rulesFile != "" {
		file, err := os.ReadFile(f.rulesFile)
		if err == nil {
			policy.PodRules, err = podrules.Compile(file)
		}
		if err != nil {
			return wire.Request{}, wire.Usagef("--rules %s: %v", f.rulesFile, err)
		}
	}
	if f.graceSeconds >= 0 {
		policy.GracePeriod = events.Duration(time.Duration(min(max(f.graceSeconds, 1), 1<<31-1)) * time.Second)
	}
	request := wire.Request{Policy: policy, Timeout: events.Duration(f.timeout), By: remote.Self(), Replace: f.replace}
	for name := range wire.Flags(policy) {
		if f.set.Changed(name) {
			request.Named = append(request.Named, name)
		}
	}
	return request, nil
}
