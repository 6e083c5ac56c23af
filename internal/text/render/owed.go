package render

import (
	"cmp"
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// owedLines says what a drain has left changed, and who undoes that. An open drain's closing is no news.
func owedLines(verdict events.Verdict) (lines []string) {
	for i, change := range verdict.Owed {
		if i == maxNames {
			return append(lines, fmt.Sprintf("  owed: and %d more, which -o json lists", len(verdict.Owed)-i))
		}
		if change.Kind != events.ActionDetach && !verdict.State.Ended() {
			continue
		}
		lines = append(lines, "  owed: "+changed(verdict, change)+"; "+wayBack(verdict, change))
	}
	return lines
}

func changed(verdict events.Verdict, change events.Change) string {
	switch change.Kind {
	case events.ActionDetach:
		return cmp.Or(change.Workload, "the pod "+change.UID) + " is detached from its ReplicaSet"
	case events.ActionMigrate:
		return "Nomad's own drain of the node has not been stopped"
	case events.ActionExclude:
		return "this drain left the node out of its load balancers"
	}
	if verdict.Policy.EvictDaemons {
		return "this drain left " + Target(verdict.Target) + " with the taint allclear.io/draining, which kubectl uncordon does not remove"
	}
	return "this drain left " + Target(verdict.Target) + " closed"
}

func wayBack(verdict events.Verdict, change events.Change) string {
	const payers = "allclear cancel, drain, restore or serve --allow-drain"
	switch {
	case change.Due && change.Fault != "":
		return "undoing that failed (" + change.Fault + "), and the next " + payers + " tries again"
	case change.Due:
		return "the next " + payers + " undoes that"
	case !verdict.State.Ended():
		return "it is put back if the drain ends before it is evicted"
	}
	return "allclear restore undoes that"
}
