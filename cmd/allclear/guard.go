package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// guardLinger is how long a guard behind a Service goes on after it is told to stop. The API server calls it until
// it learns of that, and a call that fails is a yes.
const guardLinger = 5 * time.Second

type guardSettings struct {
	parts                            []string
	listen, url, image, nodes, rules string
	patience                         time.Duration
}

func (f *guardSettings) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.parts, "guard", nil, "answer other tools' evictions: gentle, so that they hurt nobody, and hold, so that they wait until the work has stopped")
	flags.StringVar(&f.listen, "guard-listen", "127.0.0.1:9443", "HOST:PORT of the guard's webhook")
	flags.StringVar(&f.url, "guard-url", "", "https://HOST:PORT at which the API server reaches that, when the service runs outside the cluster")
	flags.StringVar(&f.image, "guard-image", "", "image of the guard's pod for Karpenter and the cluster autoscaler; with none, that pod stays pending, which also holds them")
	flags.StringVar(&f.nodes, "guard-nodes", "", "guard only the nodes that match this selector")
	flags.DurationVar(&f.patience, "guard-patience", 0, "how long the guard holds a drain at most (default 10m, or less where the tool's own limit needs that)")
	flags.StringVar(&f.rules, "rules", "", "file of rules for pods that cannot be annotated, for --guard=gentle")
}

// policy returns the guard and its rules, which are empty if it is off.
func (f *guardSettings) policy() (policy events.Policy, err error) {
	for _, part := range f.parts {
		switch part {
		case "gentle":
			policy.Guard.Gentle = true
		case "hold":
			policy.Guard.Hold = true
		default:
			return policy, wire.Usagef("--guard takes gentle, hold or gentle,hold, not %q", part)
		}
	}
	policy.Guard.Patience = events.Duration(f.patience)
	hasSettings := f.url != "" || f.image != "" || f.nodes != "" || f.patience != 0
	inCluster := os.Getenv("KUBERNETES_SERVICE_HOST") != ""
	switch {
	case hasSettings && !policy.Guard.On():
		return policy, wire.Usagef("the --guard- flags need --guard")
	case policy.Guard.On() && f.url == "" && !inCluster:
		return policy, wire.Usagef("outside a cluster, --guard needs --guard-url: where the API server reaches --guard-listen")
	case f.patience < 0:
		return policy, wire.Usagef("--guard-patience cannot be negative")
	case f.rules != "" && !policy.Guard.Gentle:
		return policy, wire.Usagef("--rules needs --guard=gentle")
	case f.rules == "":
		return policy, nil
	}
	policy.PodRules, err = compileRules(f.rules)
	if err != nil {
		return policy, wire.Usagef("--rules %s: %v", f.rules, err)
	}
	return policy, nil
}

// openGuard returns nil for a guard that is off.
func (a *app) openGuard(f *guardSettings, guard events.Guard) (port.Guardable, error) {
	if !guard.On() {
		return nil, nil
	}
	if _, _, err := splitAddress("--guard-listen", f.listen); err != nil {
		return nil, err
	}
	cluster, err := a.adapter(events.Kubernetes)
	if err != nil {
		return nil, fmt.Errorf("--guard: %w", err)
	}
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return nil, fmt.Errorf("--guard-listen: %w", err)
	}
	a.closers = append(a.closers, func() { _ = listener.Close() })
	guardable, err := cluster.(*kubernetes.Adapter).Guard(port.GuardSetup{
		Guard: guard, Listener: listener, URL: f.url, Nodes: f.nodes, Image: f.image, Namespace: a.namespace(events.KindPods),
	})
	if err != nil {
		return nil, wire.Usagef("%v", err)
	}
	return guardable, nil
}

// lingering returns the context in which the service runs.
func (f *guardSettings) lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	if len(f.parts) == 0 || f.url != "" {
		return context.WithCancel(ctx)
	}
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(guardLinger, cancel) })
	return longer, cancel
}
