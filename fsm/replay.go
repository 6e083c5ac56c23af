package fsm

import (
	"errors"
	"fmt"
	"iter"

	"github.com/allclear-io/allclear/events"
)

// ErrDisagrees marks a log whose recorded decisions are not those that its observations lead to.
var ErrDisagrees = errors.New("the rules disagree with the log")

// Verify applies the next event of a log as Apply does, but first decides again: a decision must be
// the one that is due, and no other event may come while one is.
func (d *Drain) Verify(e *events.Event) error {
	if err := d.canDecide(); err != nil {
		return err
	}
	decision, due := d.Decide()
	if e.Type != events.TypeDecision || e.Decision == nil {
		if due && !isPlaceholder(e) {
			return fmt.Errorf("%w: %s was due, and is not recorded", ErrDisagrees, decision.State)
		}
		return d.Apply(e)
	}
	if !due {
		return fmt.Errorf("%w: it records %s, where the drain stays %s", ErrDisagrees, e.Decision.State, d.State())
	}
	// The reason is prose, which a later release may reword.
	if decision.State != e.Decision.State || decision.Evidence != e.Decision.Evidence {
		return fmt.Errorf("%w: it records %s %s, where %s %s was due", ErrDisagrees,
			e.Decision.State, e.Decision.Evidence, decision.State, decision.Evidence)
	}
	return d.Apply(e)
}

// Replay decides again from a whole log, and returns its verdict.
func Replay(log []events.Event) (events.Verdict, error) {
	return ReplaySeq(func(yield func(events.Event, error) bool) {
		for _, event := range log {
			if !yield(event, nil) {
				return
			}
		}
	})
}

// ReplaySeq is Replay for a log that is still being read. It keeps no event.
func ReplaySeq(log iter.Seq2[events.Event, error]) (events.Verdict, error) {
	var d Drain
	for event, err := range log {
		if err != nil {
			return events.Verdict{}, err
		}
		n := d.log.count + 1
		if err := d.Verify(&event); err != nil {
			return events.Verdict{}, fmt.Errorf("event %d: %w", n, err)
		}
	}
	if d.log.count == 0 {
		return events.Verdict{}, errors.New("the log is empty")
	}
	if decision, due := d.Decide(); due {
		return events.Verdict{}, fmt.Errorf("line %d: the log is cut short: %w: %s was due, and is not recorded",
			d.log.count, ErrDisagrees, decision.State)
	}
	return d.Verdict(), nil
}
