package roll

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// IndexOf finds the one target that goes by NAME or KIND/NAME.
func IndexOf(of *fsm.RollMachine, typed string) (int, error) {
	var found []int
	for i, t := range of.Targets {
		if goesBy(t.Target, typed) {
			found = append(found, i)
		}
	}
	switch len(found) {
	case 0:
		return 0, wire.Usagef("%q is no target of roll %s; allclear roll status %[2]s lists them", typed, of.ID)
	case 1:
		return found[0], nil
	}
	return 0, wire.Usagef("%d targets of roll %s go by %q; give KIND/NAME, or a Nomad node's ID", len(found), of.ID, typed)
}

func goesBy(target events.Target, typed string) bool {
	names := []string{target.Name, target.Alias, target.Node}
	if target.Kind == events.KindNomadNode {
		names = append(names, fmt.Sprintf("%.8s", target.Name)) // as the report has it
	}
	kindName, name, hasKind := strings.Cut(typed, "/")
	if !hasKind {
		return typed != "" && slices.Contains(names, typed)
	}
	kind, _ := events.ParseKind(kindName)
	namesItsNode := kind == events.KindNode && target.Node != ""
	ofItsKind := kind == target.Kind || namesItsNode
	byKindAndName := ofItsKind && name != "" && slices.Contains(names, name)
	return byKindAndName || typed == target.String()
}

// FindDrains is wire.FindAll among the drains of the roll with that ID or name.
func (r Rolls) FindDrains(ctx context.Context, name string, auditor wire.Auditor, query wire.Query) (ids []string, more bool, _ error) {
	if name == "" {
		return nil, false, wire.Usagef("--roll needs a roll's ID or name")
	}
	found, err := r.Find(ctx, name)
	if err != nil {
		return nil, false, fmt.Errorf("--roll: %w", err)
	}
	own := map[string]bool{}
	for _, target := range found.Targets {
		for _, id := range target.Drains {
			own[id] = true
		}
	}
	limit := query.Limit
	query.Limit = 0
	ids, _, err = wire.FindAll(ctx, auditor, query)
	ids = slices.DeleteFunc(ids, func(id string) bool { return !own[id] })
	if limit > 0 && len(ids) > limit {
		return ids[:limit], true, err
	}
	return ids, false, err
}

// OfDrain returns the rolls that had the drain, newest first. A drain's log names none, so this searches the last
// rolls to open before the drain ended.
func (r Rolls) OfDrain(ctx context.Context, drain events.Verdict) (rolls []*fsm.RollMachine, _ error) {
	const maxSearched = 50
	const clockSlack = 10 * time.Minute // a roll's times are its command's, and a drain's the service's
	found, err := r.Log.FindRolls(ctx, wire.RollQuery{})
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(roll events.RollIdentity) bool {
		return drain.State.Ended() && roll.OpenedAt.After(drain.EndedAt.Add(clockSlack))
	})
	all, err := r.loadEach(ctx, found[:min(len(found), maxSearched)])
	hadIt := func(target events.RollTarget) bool { return slices.Contains(target.Drains, drain.ID) }
	for _, roll := range all {
		if slices.ContainsFunc(roll.Targets, hadIt) {
			rolls = append(rolls, roll)
		}
	}
	return rolls, err
}
