package fsm

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
)

func TestWhenAnAlertIsRaisedAndCleared(t *testing.T) {
	const stuckAfter = time.Hour
	const failed, stalled = events.ReasonRollFailed, events.ReasonRollStalled
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	long := now.Add(-stuckAfter)
	lately := long.Add(time.Second)
	for name, c := range map[string]struct {
		AlertCase
		raises, clears bool
	}{
		"nothing holds it":              {AlertCase: AlertCase{}},
		"held briefly":                  {AlertCase: AlertCase{Held: true, Since: lately}},
		"held for long":                 {AlertCase: AlertCase{Held: true, Since: long}, raises: true},
		"still held, by another cause":  {AlertCase: AlertCase{Held: true, Since: long, Reason: events.ReasonRunning, Raised: true}},
		"held by a newer drain":         {AlertCase: AlertCase{Held: true, Since: lately, Raised: true, LastSince: long}},
		"held again in the same cordon": {AlertCase: AlertCase{Held: true, Since: long, LastSince: long}, raises: true},
		"no longer held":                {AlertCase: AlertCase{Raised: true}, clears: true},
		"unreadable":                    {AlertCase: AlertCase{Raised: true, Unknown: true}},

		"a roll has just failed":       {AlertCase: AlertCase{OfRoll: true, Held: true, Since: now, Reason: failed}, raises: true},
		"a roll is still failed":       {AlertCase: AlertCase{OfRoll: true, Held: true, Since: now, Reason: failed, Raised: true, LastReason: failed}},
		"a stalled roll fails":         {AlertCase: AlertCase{OfRoll: true, Held: true, Since: now, Reason: failed, Raised: true, LastReason: stalled}, raises: true},
		"a roll's node is closed anew": {AlertCase: AlertCase{OfRoll: true, Held: true, Since: long, Reason: failed, LastSince: long}},
		"a roll fails again":           {AlertCase: AlertCase{OfRoll: true, Held: true, Since: now, Reason: failed, LastSince: long}, raises: true},
		"a roll goes on":               {AlertCase: AlertCase{OfRoll: true, Raised: true, LastReason: stalled}, clears: true},
	} {
		if got := c.Raises(stuckAfter, now); got != c.raises {
			t.Errorf("%s: Raises is %t", name, got)
		}
		if got := c.Clears(); got != c.clears {
			t.Errorf("%s: Clears is %t", name, got)
		}
	}
}
