package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
func (a Archive) eachRoll(ctx context.Context, visit func(storedRoll) error) error {
	var logs map[string][]string
	err := journal.Retry(ctx, func() (err error) {
		logs, err = a.Store.RollLogs(ctx)
		return err
	})
	if err != nil {
		return err
	}
	for _, cluster := range slices.Sorted(maps.Keys(logs)) {
		rolls := journal.NewRolls(a.Store, cluster)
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
func (a Archive) checkRolls(ctx context.Context, c *census, findings *Findings, visit func(storedRoll, []events.RollFact) error) error {
	if c.partial {
		findings.Unchecked = append(findings.Unchecked, port.PartRolls)
		return nil
	}
	err := a.eachRoll(ctx, func(roll storedRoll) error {
		facts := roll.Whole()
		findings.addRoll(facts)
		return visit(roll, facts)
	})
	if err != nil {
		return err
	}
	return findings.addUnreadable(ctx, c, port.PartRolls)
}

func (a Archive) backUpRolls(ctx context.Context, c *census, findings *Findings, encoder *json.Encoder) error {
	return a.checkRolls(ctx, c, findings, func(roll storedRoll, facts []events.RollFact) error {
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

func (a Archive) verifyRolls(ctx context.Context, c *census, findings *Findings) error {
	const opening = time.Minute // a roll is listed a moment after its log begins
	return a.checkRolls(ctx, c, findings, func(roll storedRoll, facts []events.RollFact) error {
		if !roll.listed && time.Since(facts[0].At) > opening {
			message := "no command would find it, since only its own log knows of it"
			findings.Faults = append(findings.Faults, Fault{Part: PartRollIndex, Roll: facts[0].Roll, Message: message})
		}
		return nil
	})
}

// rollCopy is one roll's log, from a backup or from the store.
type rollCopy struct {
	cluster string
	facts   []events.RollFact
}

// whole returns the facts before the first that says that some are lost, and how many the log is known to have had.
func (c rollCopy) whole() (facts []events.RollFact, reached int) {
	lost := slices.IndexFunc(c.facts, func(fact events.RollFact) bool { return fact.Type == events.RollLose })
	if lost < 0 {
		return c.facts, len(c.facts)
	}
	if c.facts[0].Run == "" { // the opening only stands in for a lost one
		return nil, max(c.facts[lost].Reached, 1)
	}
	return c.facts[:lost], max(c.facts[lost].Reached, lost+1)
}

// resumes reports whether a command would carry the roll on from this copy.
func (c rollCopy) resumes() bool {
	roll, err := journal.FoldRoll(c.facts)
	return err == nil && roll.Resumable() && roll.Damage == ""
}

// savedRolls holds the best copy of each roll that backups have, by ID.
type savedRolls struct {
	copies  map[string]rollCopy
	reading *rollCopy
	fault   error
}

// add takes the next line of a backup.
func (s *savedRolls) add(saved events.SavedRollFact) {
	if saved.Fact.N == 1 || s.reading == nil {
		_ = s.finish() // the last call returns the first fault
		s.reading = &rollCopy{cluster: saved.Cluster}
	}
	s.reading.facts = append(s.reading.facts, saved.Fact)
}

// finish keeps the roll that has been read, and returns the first that was not valid.
func (s *savedRolls) finish() error {
	read := s.reading
	s.reading = nil
	if read == nil || s.fault != nil {
		return s.fault
	}
	id := read.facts[0].Roll
	_, err := journal.FoldRoll(read.facts)
	switch {
	case !journal.IsID(id):
		s.fault = fmt.Errorf("%.80q is not a roll's ID", id)
	case err != nil:
		s.fault = fmt.Errorf("roll %s: %w", id, err)
	default:
		s.keep(*read)
	}
	return s.fault
}

// keep joins a copy with the one that is there: the longer whole part, and what either knows to be lost.
// It reports whether the result differs from the copy.
func (s *savedRolls) keep(offered rollCopy) (improved bool) {
	if s.copies == nil {
		s.copies = map[string]rollCopy{}
	}
	opening := offered.facts[0]
	kept, known := s.copies[opening.Roll]
	keptFacts, keptReached := kept.whole()
	offeredFacts, offeredReached := offered.whole()
	improved = known && len(keptFacts) > len(offeredFacts)
	if improved {
		offered.facts = journal.SealRoll(keptFacts, *opening.Identity, max(keptReached, offeredReached))
	}
	s.copies[opening.Roll] = offered
	return improved
}
