package project

import (
	"context"
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
)

// Play runs a log's observations through the rules into the store, at their recorded times, and
// announces what follows as a live drain does. The recorded decisions are not used. It calls back
// before each observation.
func (p Publisher) Play(ctx context.Context, log []events.Event, before func(*journal.Journal, events.Event)) (events.Verdict, error) {
	if len(log) == 0 || log[0].Opened == nil {
		return events.Verdict{}, fmt.Errorf("a log begins with an %s event", events.TypeOpened)
	}
	j := journal.New(p.Store, log[0].Opened.ID)
	for _, event := range log {
		if event.Type == events.TypeDecision {
			continue
		}
		before(j, event)
		from := len(j.Log)
		if _, err := j.Append(ctx, []events.Event{event}, event.At); err != nil {
			return events.Verdict{}, fmt.Errorf("event %d of drain %s, which may have been played before: %w", event.N, log[0].Opened.ID, err)
		}
		p.Announce(ctx, j, from)
		if from == 0 {
			if err := p.Publish(ctx, j); err != nil {
				return events.Verdict{}, err
			}
		}
	}
	return j.Drain.Verdict(), p.Publish(ctx, j)
}
