package fsm

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
)

func TestAStepOfTheClockIsNoReboot(t *testing.T) {
	cleared := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		uptimeBefore, waited, uptime time.Duration
		want                         bool
	}{
		"a boot ID":                {0, time.Minute, 0, true},
		"the uptime fell":          {time.Hour, time.Minute, 30 * time.Second, true},
		"a boot that is seen late": {time.Hour, 3 * time.Hour, 2 * time.Hour, true},
		"only the clock moved":     {time.Hour, time.Minute, time.Hour + time.Minute, false},
	} {
		target := events.RollTarget{ClearedAt: cleared, Uptime: events.Duration(c.uptimeBefore)}
		sight := RollSight{Rebooted: true, Uptime: events.Duration(c.uptime)}
		if got := hasRebooted(target, sight, cleared.Add(c.waited)); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
