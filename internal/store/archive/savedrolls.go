package archive

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
)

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

func (s *savedRolls) load(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	for _, err := range events.ScanBackup(file, s.add) {
		if err != nil {
			return err
		}
	}
	return s.finish()
}

// acceptLosses notes who accepts each loss that nobody has yet, if anyone does. It returns those rolls' IDs.
func (s *savedRolls) acceptLosses(by string) (ids []string) {
	if by == "" {
		return nil
	}
	for id, roll := range s.copies {
		accepted := roll.facts[len(roll.facts)-1]
		if accepted.Type != events.RollLose || accepted.By != "" {
			continue
		}
		accepted.N++
		accepted.By = by
		s.copies[id] = rollCopy{roll.cluster, append(slices.Clip(roll.facts), accepted)}
		ids = append(ids, id)
	}
	return ids
}
