package archive

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// storedRoll is one roll as the store has it.
type storedRoll struct {
	*journal.Roll
	cluster string
	rolls   *journal.Rolls
	// listed is unset if only its own log knows of it, so that no command would find it.
	listed bool
}

// eachRoll reads every roll that any part of the store knows of, each cluster's oldest first.
func eachRoll(ctx context.Context, store port.RollStores, visit func(storedRoll) error) error {
	var logs map[string][]string
	err := journal.Retry(ctx, func() (err error) {
		logs, err = store.RollLogs(ctx)
		return err
	})
	if err != nil {
		return err
	}
	for _, cluster := range slices.Sorted(maps.Keys(logs)) {
		rolls := journal.NewRolls(store, cluster)
		found, err := rolls.FindRolls(ctx, wire.RollQuery{})
		if err != nil {
			return err
		}
		listed := map[string]bool{}
		var ids []string
		for _, identity := range slices.Backward(found) {
			listed[identity.ID] = true
			ids = append(ids, identity.ID)
		}
		unlisted := slices.DeleteFunc(logs[cluster], func(name string) bool { return listed[name] || !journal.IsID(name) })
		for _, id := range append(ids, unlisted...) {
			j, err := rolls.Load(ctx, id)
			if err == nil {
				err = visit(storedRoll{Roll: j, cluster: cluster, rolls: rolls, listed: listed[id]})
			}
			if err != nil && !errors.Is(err, wire.ErrUnknownRoll) { // it has just been pruned
				return err
			}
		}
	}
	return nil
}

// addRoll counts a roll, and adds what its log has lost, unless someone has accepted that.
func (f *Findings) addRoll(facts []events.RollFact) {
	f.Rolls++
	if last := facts[len(facts)-1]; last.Type == events.RollLose && last.By == "" {
		f.Faults = append(f.Faults, Fault{Part: port.PartRolls, Roll: last.Roll, Message: last.Reason})
	}
}

// checkRolls hands each roll's facts to the function, with what it has lost as the last.
func checkRolls(ctx context.Context, c *census, findings *Findings, visit func(storedRoll, []events.RollFact) error) error {
	if c.partial {
		findings.Unchecked = append(findings.Unchecked, port.PartRolls)
		return nil
	}
	err := eachRoll(ctx, c.store, func(roll storedRoll) error {
		facts := roll.Whole()
		findings.addRoll(facts)
		return visit(roll, facts)
	})
	if err != nil {
		return err
	}
	return findings.addUnreadable(ctx, c, port.PartRolls)
}

func backUpRolls(ctx context.Context, c *census, findings *Findings, encoder *json.Encoder) error {
	return checkRolls(ctx, c, findings, func(roll storedRoll, facts []events.RollFact) error {
		return saveRoll(encoder, roll.cluster, facts)
	})
}

func saveRoll(encoder *json.Encoder, cluster string, facts []events.RollFact) error {
	for _, fact := range facts {
		if err := encoder.Encode(events.SaveRollFact(cluster, fact)); err != nil {
			return err
		}
	}
	return nil
}

func verifyRolls(ctx context.Context, c *census, findings *Findings) error {
	const opening = time.Minute // a roll is listed a moment after its log begins
	return checkRolls(ctx, c, findings, func(roll storedRoll, facts []events.RollFact) error {
		if !roll.listed && time.Since(facts[0].At) > opening {
			message := "no command would find it, since only its own log knows of it"
			findings.Faults = append(findings.Faults, Fault{Part: PartRollIndex, Roll: facts[0].Roll, Message: message})
		}
		return nil
	})
}
