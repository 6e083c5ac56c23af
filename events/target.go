package events

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Kind is what a target is. It is also the kind token of the drain's subjects.
type Kind string

// The kinds of target.
const (
	KindNode                  Kind = "node"
	KindPod                   Kind = "pod"
	KindPods                  Kind = "pods"
	KindDeployment            Kind = "deployment"
	KindStatefulSet           Kind = "statefulset"
	KindReplicationController Kind = "replicationcontroller"
	KindNomadNode             Kind = "nomad-node"
	KindNomadJob              Kind = "nomad-job"
)

// Orchestrator names the system that runs a target's workloads.
type Orchestrator string

// The supported orchestrators.
const (
	Kubernetes Orchestrator = "kubernetes"
	Nomad      Orchestrator = "nomad"
)

// maxNameBytes is well above both orchestrators' limits, and keeps an encoded subject below NATS's.
const maxNameBytes = 512

var kindSpellings = map[string]Kind{
	"node": KindNode, "nodes": KindNode, "no": KindNode,
	"pod": KindPod, "pods": KindPod, "po": KindPod,
	"deployment": KindDeployment, "deployments": KindDeployment, "deploy": KindDeployment,
	"statefulset": KindStatefulSet, "statefulsets": KindStatefulSet, "sts": KindStatefulSet,
	"replicationcontroller": KindReplicationController, "replicationcontrollers": KindReplicationController,
	"rc":         KindReplicationController,
	"nomad-node": KindNomadNode, "nomad-nodes": KindNomadNode,
	"nomad-job": KindNomadJob, "nomad-jobs": KindNomadJob,
}

// Orchestrator returns the system that targets of this kind belong to.
func (k Kind) Orchestrator() Orchestrator {
	if k == KindNomadNode || k == KindNomadJob {
		return Nomad
	}
	return Kubernetes
}

// IsMachine reports whether the kind is a whole machine, which has no namespace.
func (k Kind) IsMachine() bool { return k == KindNode || k == KindNomadNode }

// HasController reports whether the kind is a Kubernetes workload, which stops its own pods.
func (k Kind) HasController() bool {
	return k == KindDeployment || k == KindStatefulSet || k == KindReplicationController
}

// Target is the thing being drained.
type Target struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	// Name is a Nomad node's ID, and for KindPods a short hash of the selection.
	Name string `json:"name"`
	// Alias is the name that people know a Nomad node by.
	Alias string `json:"alias,omitempty"`
	// Selector and Node choose the pods of KindPods. Node is empty unless a node is being drained in part.
	Selector string `json:"selector,omitempty"`
	Node     string `json:"node,omitempty"`
	// Old limits the scope to pods of superseded revisions.
	Old bool `json:"old,omitempty"`
}

// String returns the target as it is typed on the command line.
func (t Target) String() string {
	switch {
	case t.Kind == KindPods && t.Node != "":
		return "node/" + t.Node + " --pod-selector " + t.Selector
	case t.Kind == KindPods:
		return "pods -l " + t.Selector
	case t.Old:
		return string(t.Kind) + "/" + t.Name + " --old"
	}
	return string(t.Kind) + "/" + t.Name
}

// ParseKind reads a kind in any of kubectl's spellings, such as "no", "Nodes" or "deployment.apps".
func ParseKind(text string) (Kind, bool) {
	text = strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(text), ".apps"), ".v1")
	kind, ok := kindSpellings[text]
	return kind, ok
}

// ParseTarget reads KIND/NAME. A bare NAME is a Kubernetes node.
func ParseTarget(text string) (Target, error) {
	target := Target{Kind: KindNode, Name: text}
	if prefix, name, found := strings.Cut(text, "/"); found {
		kind, ok := ParseKind(prefix)
		if !ok {
			return Target{}, fmt.Errorf("unknown kind %q: use node, deployment, statefulset, "+
				"replicationcontroller, pod, nomad-node or nomad-job", prefix)
		}
		target = Target{Kind: kind, Name: name}
	}
	if err := target.Validate(); err != nil {
		return Target{}, fmt.Errorf("target %.80q: %w", text, err)
	}
	return target, nil
}

// Validate reports why no cluster could have this target.
func (t Target) Validate() error {
	switch {
	case t.Kind != KindPods && kindSpellings[string(t.Kind)] != t.Kind, t.Kind == "":
		return fmt.Errorf("unknown kind %.40q", t.Kind)
	case t.Kind == KindPods && strings.TrimSpace(t.Selector) == "":
		return errors.New("the selector is empty")
	case t.Kind != KindPods && t.Name == "":
		return errors.New("the name is empty")
	case max(len(t.Name), len(t.Namespace), len(t.Node)) > maxNameBytes:
		return fmt.Errorf("the name is longer than %d bytes", maxNameBytes)
	case !utf8.ValidString(t.Name) || strings.ContainsFunc(t.Name, unicode.IsControl):
		return errors.New("the name is not printable text")
	case t.Kind != KindNomadJob && strings.Contains(t.Name, "/"):
		return errors.New("the name has a slash in it")
	case t.Old && !t.Kind.HasController():
		return errors.New("--old needs a deployment, statefulset or replicationcontroller")
	}
	return nil
}
