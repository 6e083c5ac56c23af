package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/adapters/nomad"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

var errNoKubeconfig = errors.New("no kubeconfig was found: set KUBECONFIG or --kubeconfig, or try allclear demo")

// adapter connects by each orchestrator's own conventions, at the first call.
func (a *app) adapter(orchestrator events.Orchestrator) (port.Cluster, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if adapter := a.adapters[orchestrator]; adapter != nil {
		return adapter, nil
	}
	connect := a.kubernetes
	if orchestrator == events.Nomad {
		connect = a.nomad
	}
	adapter, err := connect()
	if err != nil {
		return nil, err
	}
	if a.adapters == nil {
		a.adapters = map[events.Orchestrator]port.Cluster{}
	}
	a.adapters[orchestrator] = adapter
	return adapter, nil
}

// kubeconfig is kubectl's loader without its fallback to port 8080 on localhost.
func (a *app) kubeconfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = *a.kube.KubeConfig
	rules.WarnIfAllMissing = false
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, a.kubeOverrides())
}

func (a *app) nomad() (port.Cluster, error) {
	adapter, err := nomad.New(api.DefaultConfig())
	if err != nil {
		return nil, err
	}
	if a.maxRequests > 0 {
		adapter.LimitRequests(a.maxRequests)
	}
	return port.WithoutExtras(adapter), nil
}

func (a *app) kubernetes() (port.Cluster, error) {
	config, err := a.kubeconfig().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoKubeconfig
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	if err := a.checkLabel(config.Host); err != nil {
		return nil, err
	}
	if err := a.setIdentity(config); err != nil {
		return nil, err
	}
	adapter, err := kubernetes.New(config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	adapter.NodeConditions = a.nodeConditions
	if a.maxRequests > 0 {
		adapter.LimitRequests(a.maxRequests)
	}
	return adapter, nil
}

// setIdentity applies the flags that say who makes the requests.
func (a *app) setIdentity(config *rest.Config) error {
	flags := a.kube
	if *flags.BearerToken != "" && *flags.CertFile == "" { // or the server would go by the kubeconfig's certificate
		config.CertFile = ""
		config.KeyFile = ""
		config.CertData = nil
		config.KeyData = nil
		config.BearerTokenFile = ""
	}
	if *flags.Impersonate == "" && *flags.ImpersonateUID != "" {
		return wire.Usagef("--as-uid needs --as")
	}
	if *flags.Impersonate != "" {
		config.Impersonate.UID = *flags.ImpersonateUID
		config.Impersonate.UserName = *flags.Impersonate
		config.Impersonate.Groups = *flags.ImpersonateGroup
	}
	return nil
}

// checkLabel refuses a --cluster that was meant as in kubectl, where it picks the cluster.
func (a *app) checkLabel(server string) error {
	if !a.clusterGiven {
		return nil
	}
	config, err := a.kubeconfig().RawConfig()
	if err != nil {
		return fmt.Errorf("kubeconfig: %w", err)
	}
	name := a.cluster
	if context := config.Contexts[name]; context != nil && config.Clusters[name] == nil {
		name = context.Cluster
	}
	if named := config.Clusters[name]; named == nil || strings.TrimRight(named.Server, "/") == strings.TrimRight(server, "/") {
		return nil
	}
	suggestion := "NAME"
	for _, context := range slices.Sorted(maps.Keys(config.Contexts)) {
		fitsBetter := suggestion == "NAME" || context == a.cluster
		if config.Contexts[context].Cluster == name && fitsBetter {
			suggestion = context
		}
	}
	return wire.Usagef("--cluster only labels drains, and in your kubeconfig %q names another cluster than the one in use; "+
		"to work on that cluster, give --context %s", a.cluster, suggestion)
}

// namespace returns the namespace for a target of the kind.
func (a *app) namespace(kind events.Kind) string {
	if kind.IsMachine() {
		return ""
	}
	if *a.kube.Namespace != "" {
		return *a.kube.Namespace
	}
	if kind.Orchestrator() == events.Nomad {
		return cmp.Or(os.Getenv("NOMAD_NAMESPACE"), api.DefaultNamespace)
	}
	if namespace, _, err := a.kubeconfig().Namespace(); err == nil {
		return namespace
	}
	return "default"
}

// orchestrators returns those that the environment names a cluster for.
func (a *app) orchestrators() ([]events.Orchestrator, error) {
	var found []events.Orchestrator
	_, err := a.adapter(events.Kubernetes)
	if err != nil && !errors.Is(err, errNoKubeconfig) {
		return nil, err
	}
	if err == nil {
		found = append(found, events.Kubernetes)
	}
	if os.Getenv("NOMAD_ADDR") != "" {
		if _, err := a.adapter(events.Nomad); err != nil {
			return nil, err
		}
		found = append(found, events.Nomad)
	}
	return found, nil
}
