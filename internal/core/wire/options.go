package wire

import (
	"math"
	"strconv"
	"time"

	"github.com/allclear-io/allclear/events"
)

// The options that other code refers to.
const (
	OptionAccept           = "accept"
	OptionWaitData         = "wait-data"
	OptionWaitVolumes      = "wait-volumes"
	OptionWaitReplacements = "wait-replacements"
	OptionPreDrain         = "pre-drain"
	optionBalancerDelay    = "load-balancer-delay"
	optionGracePeriod      = "grace-period"
)

// Options declares each option of a drain. A new one needs a field in events.Policy and a row here.
// The rows are set, checked and applied in this order, so one may look at what those above it have set.
var Options = []Option{
	{
		Name:  "settle",
		Help:  "a delay: pause this long after the last workload has stopped; any arrival restarts it",
		Value: Value{Type: Duration, Default: "0s", Get: getSettle, Set: setSettle},
	},
	{
		Name:   OptionAccept,
		Help:   "weakest evidence that counts: attested, or presumed, which a hung container runtime can fool",
		Value:  Value{Type: Text, Default: string(events.Attested), Get: getAccept, Set: setAccept},
		strict: string(events.Attested),
	},
	{
		Name:   OptionWaitData,
		Help:   "Nomad: wait until each migrating ephemeral disk has been copied away",
		Value:  onUnless(func(p *events.Policy) *bool { return &p.SkipData }),
		strict: switchedOn,
	},
	{
		Name:   OptionWaitVolumes,
		Help:   "wait until the workloads' volumes are detached; by default only for nodes",
		Value:  onUnless(func(p *events.Policy) *bool { return &p.SkipVolumes }),
		strict: switchedOn,
		adapt:  onlyNodesWaitForVolumes,
	},
	{
		Name:  OptionWaitReplacements,
		Help:  "wait until replacements are ready elsewhere; by default only between the nodes of a roll",
		Value: onIf(func(p *events.Policy) *bool { return &p.WaitReplacements }),
	},
	{
		Name:  "fail-on-killed",
		Help:  "fail, with exit code 5, if a workload is killed at the end of its grace period",
		Value: onIf(func(p *events.Policy) *bool { return &p.FailOnKilled }),
	},
	{
		Name:    "require-node-check",
		Help:    "complete only once the kubelet's own list shows that nothing is left on the node",
		Value:   onIf(func(p *events.Policy) *bool { return &p.RequireNodeCheck }),
		applies: onKubernetesNode("--require-node-check needs a whole Kubernetes node, since only that has a list of its own"),
	},
	{
		Name:   OptionPreDrain,
		Help:   "shell command to run here before each target is touched; if it fails, the drain fails",
		Acting: true,
		Value:  Value{Type: Text, Get: getPreDrain, Set: setPreDrain},
		strict: switchedOn,
	},
	{
		Name:   "force",
		Help:   "Kubernetes: also evict pods that no controller would replace; Nomad: stop all allocations at once",
		Acting: true,
		Value:  onIf(func(p *events.Policy) *bool { return &p.Force }),
	},
	{
		Name:   "delete-emptydir-data",
		Help:   "also evict pods with an emptyDir, whose data is lost",
		Acting: true,
		Value:  onIf(func(p *events.Policy) *bool { return &p.DeleteEmptyDir }),
	},
	{
		Name:   "ignore-daemonsets",
		Help:   "leave DaemonSet pods running; if false, refuse a node that has any",
		Acting: true,
		Value:  onUnless(func(p *events.Policy) *bool { return &p.RefuseDaemons }),
	},
	{
		Name:   "evict-daemonsets",
		Help:   "evict DaemonSet pods too, last, and keep them away with a taint that restore removes",
		Acting: true,
		Value:  onIf(func(p *events.Policy) *bool { return &p.EvictDaemons }),
		strict: switchedOn,
	},
	{
		Name:   optionGracePeriod,
		Help:   "seconds that each evicted pod gets to stop, at least 1; if negative, the pod's own",
		Acting: true,
		Value:  Value{Type: Integer, Default: "-1", Get: getGracePeriod, Set: setGracePeriod},
	},
	{
		Name:   "disable-eviction",
		Help:   "delete pods in place of evicting them, which bypasses disruption budgets",
		Acting: true,
		Value:  onIf(func(p *events.Policy) *bool { return &p.DisableEviction }),
	},
	{
		Name:   "deadline",
		Help:   "Nomad: stop what remains after this long (Nomad's default is 1h); unlike --timeout it kills work",
		Acting: true,
		Value:  Value{Type: Duration, Default: "0s", Get: getDeadline, Set: setDeadline},
	},
	{
		Name:   "no-deadline",
		Help:   "Nomad: never stop remaining allocations by force",
		Acting: true,
		Value:  Value{Type: Switch, Default: "false", Get: getNoDeadline, Set: setNoDeadline},
	},
	{
		Name:   "ignore-system",
		Help:   "Nomad: leave system jobs running",
		Acting: true,
		Value:  onIf(func(p *events.Policy) *bool { return &p.IgnoreSystem }),
		strict: switchedOff,
	},
	{
		Name:      "exclude-from-load-balancers",
		Help:      "label the node so that load balancers leave it out, once replacements are ready; restore undoes it",
		Acting:    true,
		Value:     onIf(func(p *events.Policy) *bool { return &p.ExcludeFromBalancers }),
		movesWork: true,
		applies:   onKubernetesNode("--exclude-from-load-balancers needs a whole Kubernetes node"),
	},
	{
		Name:      optionBalancerDelay,
		Help:      "a delay: how long load balancers get to let go of the node, before any eviction (default 15s)",
		Acting:    true,
		Value:     Value{Type: Duration, Default: "0s", Get: getBalancerDelay, Set: setBalancerDelay},
		movesWork: true,
		applies:   balancerDelayApplies,
		adapt:     balancersGetTime,
	},
	{
		Name:      "rules",
		Help:      "with --gentle: a file that gives pods a treatment and an order, by namespace and labels",
		Acting:    true,
		Value:     Value{Type: RulesFile, Get: getRules, Set: setRules},
		movesWork: true,
		applies:   rulesApply,
	},
	{
		Name:      "gentle",
		Help:      "start replacements first, wait for Jobs and marked pods, and evict in order; on Nomad, set no deadline",
		Acting:    true,
		Value:     onIf(func(p *events.Policy) *bool { return &p.Gentle }),
		strict:    switchedOff, // a gentle drain leaves pods that are marked skip
		movesWork: true,
		applies:   gentleApplies,
		adapt:     gentleOnNomadHasNoDeadline,
	},
}

// ErrNegativeWait refuses a --timeout or a --settle below zero.
var ErrNegativeWait = Usagef("--timeout and --settle cannot be negative")

func getSettle(p events.Policy) string { return p.Settle.String() }

func setSettle(p *events.Policy, text string) error {
	if err := p.Settle.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if p.Settle < 0 {
		return ErrNegativeWait
	}
	return nil
}

func getAccept(p events.Policy) string {
	if p.AcceptPresumed {
		return string(events.Presumed)
	}
	return string(events.Attested)
}

func setAccept(p *events.Policy, text string) error {
	weakest := events.Evidence(text)
	if weakest != events.Presumed && weakest != events.Attested {
		return Usagef("--accept %q: use attested or presumed", text)
	}
	p.AcceptPresumed = weakest == events.Presumed
	return nil
}

func onlyNodesWaitForVolumes(r *Request) {
	if !r.Target.Kind.IsMachine() && !r.Gives(OptionWaitVolumes) {
		r.Policy.SkipVolumes = true
	}
}

func onKubernetesNode(otherwise string) func(events.Target, events.Policy) error {
	return func(target events.Target, _ events.Policy) error {
		if target.Kind != events.KindNode {
			return Usagef("%s", otherwise)
		}
		return nil
	}
}

func getPreDrain(p events.Policy) string { return strconv.FormatBool(p.PreDrain) }

// setPreDrain notes only that there is a hook. Its command stays where it was typed.
func setPreDrain(p *events.Policy, command string) error {
	p.PreDrain = command != ""
	return nil
}

func getGracePeriod(p events.Policy) string { return p.GracePeriod.String() }

func setGracePeriod(p *events.Policy, text string) error {
	seconds, err := strconv.Atoi(text)
	if err != nil || seconds < 0 {
		return err
	}
	seconds = min(max(seconds, 1), math.MaxInt32)
	p.GracePeriod = events.Duration(time.Duration(seconds) * time.Second)
	return nil
}

// noDeadline is the KillAfter of a Nomad drain that forces nothing.
const noDeadline events.Duration = -1

var errTwoDeadlines = Usagef("give only one of --deadline, --no-deadline and --force")

func getDeadline(p events.Policy) string { return p.KillAfter.String() }

func setDeadline(p *events.Policy, text string) error {
	if err := p.KillAfter.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if p.KillAfter <= 0 {
		return Usagef("--deadline must be above zero; see --force and --no-deadline")
	}
	if p.Force {
		return errTwoDeadlines
	}
	return nil
}

func getNoDeadline(p events.Policy) string { return strconv.FormatBool(p.KillAfter < 0) }

func setNoDeadline(p *events.Policy, text string) error {
	on, err := strconv.ParseBool(text)
	if err != nil || !on {
		return err
	}
	if p.Force || p.KillAfter > 0 {
		return errTwoDeadlines
	}
	p.KillAfter = noDeadline
	return nil
}

// defaultBalancerDelay is a guess. Nothing in a cluster shows a balancer's own state.
const defaultBalancerDelay = events.Duration(15 * time.Second)

func getBalancerDelay(p events.Policy) string { return p.BalancerDelay.String() }

func setBalancerDelay(p *events.Policy, text string) error {
	if err := p.BalancerDelay.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if p.BalancerDelay < 0 {
		return Usagef("--load-balancer-delay cannot be negative")
	}
	return nil
}

func balancerDelayApplies(_ events.Target, p events.Policy) error {
	if !p.ExcludeFromBalancers {
		return Usagef("--load-balancer-delay needs --exclude-from-load-balancers")
	}
	return nil
}

func balancersGetTime(r *Request) {
	if r.Policy.ExcludeFromBalancers && !r.Gives(optionBalancerDelay) {
		r.Policy.BalancerDelay = defaultBalancerDelay
	}
}

func getRules(p events.Policy) string { return p.PodRules }

func setRules(p *events.Policy, compiled string) error {
	p.PodRules = compiled
	return nil
}

func rulesApply(target events.Target, p events.Policy) error {
	if !p.Gentle || target.Kind.Orchestrator() != events.Kubernetes {
		return Usagef("--rules needs --gentle, and a Kubernetes node")
	}
	return nil
}

func gentleApplies(target events.Target, p events.Policy) error {
	hasDeadline := p.Force || p.KillAfter > 0
	switch {
	case !target.Kind.IsMachine() && target.Node == "":
		return Usagef("--gentle needs a node, since only that has workloads which can move elsewhere")
	case p.DisableEviction:
		return Usagef("--gentle keeps to disruption budgets, and --disable-eviction gets round them; give one")
	case target.Kind == events.KindNomadNode && hasDeadline:
		return Usagef("on Nomad --gentle means no deadline, so it cannot go with --force or --deadline")
	}
	return nil
}

func gentleOnNomadHasNoDeadline(r *Request) {
	if r.Policy.Gentle && r.Target.Kind == events.KindNomadNode {
		r.Policy.KillAfter = noDeadline
	}
}
