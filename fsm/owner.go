package fsm

import (
	"strings"

	"github.com/allclear-io/allclear/events"
)

// The oldest logs name a workload's owner only as "KIND NAMESPACE/NAME". Only this file takes that apart.

func ownerKind(w events.Workload) string {
	kind, _, _ := strings.Cut(w.Owner, " ")
	return kind
}

// withController fills in the controller of a workload that has only its owner's name.
func withController(w events.Workload) events.Workload {
	kind, path, named := strings.Cut(w.Owner, " ")
	if named && w.Controller.Kind == "" {
		w.Controller = events.Controller{Kind: kind, Name: strings.TrimPrefix(path, w.Namespace+"/")}
	}
	return w
}

func isBatch(w events.Workload) bool { return w.Batch || strings.HasPrefix(w.Owner, "Job ") }

// unfinished names what a batch workload's early end leaves undone.
func unfinished(w events.Workload) string {
	if strings.EqualFold(ownerKind(w), "Job") { // Nomad's is in lower case
		return "its Job"
	}
	return "its work"
}

// OwnerName names a workload's owner for people, the same across its rollouts.
func OwnerName(w events.Workload) string {
	switch c := w.Controller; {
	case c.Kind == "ReplicaSet" && c.Group != "":
		return "Deployment " + w.Namespace + "/" + c.Group
	case c.Group != "":
		return w.Owner + "." + c.Group
	}
	return w.Owner
}

// Belongs reports whether a workload that another target's drain has seen may be this target's too. Its record has
// gone, and with that its labels and revision. So it counts for any selector, as one of its owner's old pods, and for its namesake.
func Belongs(w events.Workload, target events.Target) bool {
	if target.Kind.IsMachine() {
		return w.Host == target.Name
	}
	owner := w.Controller.Name
	switch kind := events.Kind(strings.ToLower(w.Controller.Kind)); {
	case target.Kind == events.KindPods && target.Node != "":
		return w.Host == target.Node
	case w.Namespace != target.Namespace:
		return false
	case target.Kind == events.KindPods:
		return true
	case target.Kind == events.KindPod:
		return w.Name == target.Name
	case target.Kind == events.KindDeployment:
		return kind == "replicaset" && w.Controller.Group == target.Name
	case target.Kind == events.KindNomadJob:
		return owner == target.Name || strings.HasPrefix(owner, target.Name+"/")
	default:
		return kind == target.Kind && owner == target.Name
	}
}
