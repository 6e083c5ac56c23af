package archive

import (
	"context"
	"fmt"

	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// PartAudit is the audit database, which is no part of the store.
const PartAudit port.Part = "audit database"

// PartRollIndex is what lists a cluster's rolls.
const PartRollIndex port.Part = "list of rolls"

// Fault is one piece of damage. Only a backup mends one of the log or the rolls; a rebuild mends the others.
type Fault struct {
	Part    port.Part `json:"part"`
	Drain   string    `json:"drain,omitempty"`
	Roll    string    `json:"roll,omitempty"`
	Target  string    `json:"target,omitempty"`
	Message string    `json:"message"`
}

// Findings are the result of checking a store.
type Findings struct {
	Drains int     `json:"drains"`
	Rolls  int     `json:"rolls,omitempty"`
	Faults []Fault `json:"faults"`
	// Unchecked lists the parts that the credentials may not read.
	Unchecked []port.Part `json:"unchecked,omitempty"`
}

func (f *Findings) add(part port.Part, j *journal.Journal, format string, args ...any) {
	fault := Fault{Part: part, Drain: j.ID(), Message: fmt.Sprintf(format, args...)}
	if target := j.Target(); target.Kind != "" {
		fault.Target = target.String()
	}
	f.Faults = append(f.Faults, fault)
}

// addLoss reports whether the log has a loss that nobody has accepted.
func (f *Findings) addLoss(j *journal.Journal) bool {
	loss := unaccepted(j)
	if loss == nil {
		return false
	}
	message := loss.What
	if loss.Outcome != "" {
		message += "; it had ended as " + string(loss.Outcome)
	}
	f.add(port.PartLog, j, "%s", message)
	return true
}

func (f *Findings) addUnreadable(ctx context.Context, c *census, parts ...port.Part) error {
	if c.partial {
		return nil
	}
	for _, part := range parts {
		count, err := c.store.Unreadable(ctx, part)
		if err != nil {
			return err
		}
		if count > 0 {
			f.Faults = append(f.Faults, Fault{Part: part, Message: fmt.Sprintf("stored messages that cannot be read: %d", count)})
		}
	}
	return nil
}
