package fsm

import (
	"strings"

	"github.com/allclear-io/allclear/events"
)

// isBatch also reads the owner's prose, which is all that older logs have for a Job's pod.
func isBatch(w events.Workload) bool { return w.Batch || strings.HasPrefix(w.Owner, "Job ") }

// unfinished names what a batch workload's early end leaves undone.
func unfinished(w events.Workload) string {
	if kind, _, _ := strings.Cut(w.Owner, " "); strings.EqualFold(kind, "Job") { // Nomad's is in lower case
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

func withNote(message, note string) string {
	if note == "" {
		return message
	}
	return message + "; " + note
}

// harm lists who the drain has hurt. What an earlier drain did is that one's.
func (d *Drain) harm() []events.Harm {
	harm := []events.Harm{}
	down := map[string]bool{}
	for _, m := range d.order {
		owner := OwnerName(m.Workload)
		add := func(kind events.HarmKind, message string) {
			harm = append(harm, events.Harm{Kind: kind, Workload: m.label(), Owner: owner, Message: message})
		}
		if m.status == events.Ignored {
			continue
		}
		if m.WasKilled() && !m.Earlier {
			add(events.HarmKilled, "was killed at the end of its grace period of "+m.Grace.String())
		}
		if isBatch(m.Workload) && !m.askedAt.IsZero() && !m.askedEarlier {
			add(events.HarmJobCutOff, "was cut off before "+unfinished(m.Workload)+" had finished")
		}
		if m.outage && !down[owner] {
			down[owner] = true
			add(events.HarmNoReadyReplica, withNote("left "+owner+" with no ready replica", d.unreplaced(m)))
		}
	}
	return harm
}
