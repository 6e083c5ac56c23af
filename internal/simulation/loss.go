package simulation

import (
	"bytes"
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/drivers/project"
)

// loseRecords stops every process, and takes from the latest drain's log the records that the function picks.
func (w *World) loseRecords(pick func(index, count int) bool) {
	for _, p := range w.processes {
		p.crash()
	}
	time.Sleep(time.Second)
	o := w.oracle
	defer o.lock()()
	if len(o.drains) == 0 || o.drains[len(o.drains)-1].damaged {
		return
	}
	d := o.drains[len(o.drains)-1]
	// An end that is lost before any trace of it was stored is a write that a crash came before.
	if err := (project.Status{Store: w.store}).Put(w.ctx, d.Journal); err != nil {
		o.broken("the status was not stored: %v", err)
	}
	lost := w.store.Lose(d.ID(), pick)
	o.steps = append(o.steps, o.stamp("the log of %s loses %d records", d.ID(), lost))
	d.damaged = lost > 0
	if d.damaged {
		o.reached["log damaged"]++
	}
}

// appendedToDamaged requires that such a log takes only its seal, and then notes. It needs the lock.
func (o *oracle) appendedToDamaged(by *process, d *drain, lines []byte) {
	for line := range bytes.Lines(lines) {
		event, err := events.ParseEvent(line)
		note := event.Action != nil || event.Hook != nil
		d.Log = append(d.Log, event)
		d.sealed = d.sealed || event.Loss != nil
		switch {
		case err != nil, event.Opened == nil && !d.sealed && (d.endedAt.IsZero() || !note):
			o.broken("%s wrote on in the damaged log of %s: %s", by.name, d.ID(), line)
		case event.Decision == nil:
		case event.Decision.State == events.Complete:
			o.broken("%s completed the damaged log of %s", by.name, d.ID())
		case d.endedAt.IsZero():
			d.endedAt = time.Now()
		}
	}
}

func (s *story) storeFault() {
	from := s.Float64()
	kind := s.IntN(3)
	s.do(fmt.Sprint("the store is damaged in way ", kind), func() {
		s.loseRecords(func(index, count int) bool {
			first := int(from * float64(count))
			return kind == 0 && index == first || kind == 1 && index >= first || kind == 2 && index == count-1
		})
	})
}
