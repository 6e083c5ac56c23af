package journal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Roll is one roll's log, and the state folded from it. It is guarded as a drain's is: each record names the one
// before, each fact has its number, and a trace outside the log shows a lost end. It is not safe for concurrent use.
type Roll struct {
	store port.RollStore
	id    string

	// Facts and Machine hold what is stored, up to the first loss.
	Facts   []events.RollFact
	Machine *fsm.RollMachine
	last    uint64
	// firstFormat is set if the facts are made from a roll of format 1, which has no log of its own yet.
	firstFormat bool

	trace port.RollTrace
	// stranded is the number of the last fact that follows a gap, and unreadable is set if the last record is.
	stranded   int
	unreadable bool
}

func newRoll(store port.RollStore, id string) *Roll {
	return &Roll{store: store, id: id, Machine: &fsm.RollMachine{}}
}

// inspect reads the trace before the log, so that a roll which goes on meanwhile leaves none ahead of it.
func (j *Roll) inspect(ctx context.Context) (err error) {
	j.trace, err = j.store.Trace(ctx, j.id)
	if err != nil {
		return err
	}
	for tries := range 3 {
		if !pace.Pause(ctx, time.Duration(tries)*replicaLag) {
			return ctx.Err()
		}
		if err := j.sync(ctx); err != nil || j.trace.Count <= j.Machine.Count {
			return err
		}
	}
	return nil
}

func (j *Roll) sync(ctx context.Context) error {
	j.unreadable = false
	for record, err := range j.store.Facts(ctx, j.id, j.last) {
		if errors.Is(err, port.ErrUnreadable) {
			j.unreadable = true
			return nil
		}
		if err == nil {
			err = j.take(ctx, record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// take applies a record. What is not valid there is set aside, by every reader alike.
func (j *Roll) take(ctx context.Context, record port.Record) error {
	for line := range bytes.Lines(record.Lines) {
		fact, err := parseRollFact(line)
		switch {
		case errors.Is(err, events.ErrNewerFormat):
			return err
		case err == nil && fact.N > j.Machine.Count+1 && record.After != 0: // its writer's guard tells it from a stray message
			j.stranded = fact.N
			continue
		case err == nil:
			err = j.apply(fact)
		}
		if err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Str("roll", j.id).Uint64("sequence", record.Sequence).
				Msg("set aside a message that is not a valid part of the log")
		}
	}
	j.last = record.Sequence
	return nil
}

func parseRollFact(line []byte) (fact events.RollFact, _ error) {
	malformed := json.Unmarshal(line, &fact)
	invalid := fact.Validate()
	if errors.Is(invalid, events.ErrNewerFormat) {
		return fact, invalid // a later release may have changed a field's type
	}
	return fact, cmp.Or(malformed, invalid)
}

func (j *Roll) apply(facts ...events.RollFact) error {
	for _, fact := range facts {
		if fact.Roll != j.id {
			return errors.New("it is of another roll")
		}
		if err := j.Machine.Apply(fact); err != nil {
			return err
		}
		j.Facts = append(j.Facts, fact)
	}
	return nil
}

// write stores facts that the machine has applied, in records that fit a message.
func (j *Roll) write(ctx context.Context, facts []events.RollFact) error {
	var lines bytes.Buffer
	for i := range facts {
		if err := json.NewEncoder(&lines).Encode(&facts[i]); err != nil {
			return err
		}
		if lines.Len() < maxRecordBytes && i < len(facts)-1 {
			continue
		}
		sequence, err := j.store.AppendFacts(ctx, j.id, j.last, lines.Bytes())
		if err != nil {
			return err
		}
		j.last = sequence
		lines.Reset()
	}
	return nil
}

// Reached returns how many facts the log is known to have had.
func (j *Roll) Reached() int {
	for _, fact := range j.Facts {
		if fact.Type == events.RollLose {
			return fact.Reached
		}
	}
	if j.unreadable {
		return max(j.Machine.Count+1, j.stranded, j.trace.Count)
	}
	return max(j.Machine.Count, j.stranded, j.trace.Count)
}

// Whole returns the facts, and after them what the log has lost, if it does not say so itself.
func (j *Roll) Whole() []events.RollFact {
	if j.Machine.Damage != "" {
		return j.Facts
	}
	identity := j.trace.RollIdentity
	identity.ID = j.id
	return SealRoll(j.Facts, identity, j.Reached())
}

// Unsealed reports whether the log has lost facts, and does not yet say so itself.
func (j *Roll) Unsealed() bool { return len(j.Whole()) > len(j.Facts) }

// SealRoll ends a log that has fewer facts than it once reached with a fact that says so. The identity stands in
// for a lost opening.
func SealRoll(facts []events.RollFact, identity events.RollIdentity, reached int) []events.RollFact {
	if len(facts) >= reached {
		return facts
	}
	what := fmt.Sprintf("%d of its %d facts are lost, or follow one that is", reached-len(facts), reached)
	if len(facts) == 0 {
		facts = []events.RollFact{{
			Format: events.RollFactFormat, Roll: identity.ID, N: 1, At: identity.OpenedAt,
			Type: events.RollOpen, Identity: &identity, Terms: &events.RollTerms{},
		}}
	}
	seal := events.RollFact{
		Format: events.RollFactFormat, Roll: identity.ID, N: len(facts) + 1, At: facts[len(facts)-1].At,
		Type: events.RollLose, Reason: what, Reached: reached,
	}
	return append(facts[:len(facts):len(facts)], seal)
}

// FoldRoll returns the state that a log leads to.
func FoldRoll(facts []events.RollFact) (*fsm.RollMachine, error) {
	machine := &fsm.RollMachine{}
	for _, fact := range facts {
		if err := fact.Validate(); err != nil {
			return nil, err
		}
		if err := machine.Apply(fact); err != nil {
			return nil, err
		}
	}
	return machine, nil
}
