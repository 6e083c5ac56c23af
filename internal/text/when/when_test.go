package when

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestTime(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, berlin)
	for text, want := range map[string]string{
		"24h": "2026-03-09T11:00:00Z", "7d": "2026-03-03T11:00:00Z", "1d12h": "2026-03-08T23:00:00Z",
		"2026-01-02": "2026-01-01T23:00:00Z", "yesterday": "2026-03-08T23:00:00Z",
		"2026-01-02 15:04": "2026-01-02T14:04:00Z", "2026-01-02T15:04:05+09:00": "2026-01-02T06:04:05Z",
		"01/02/2026": "the day or the month", "7": "give a unit", "2026-10-25 02:30": "clocks change",
		"2026-03-29 02:30": "clocks change", "-1h": "not a time", "2026-02-30": "not a time",
	} {
		first, _, err := Time(text, now)
		if got := first.UTC().Format(time.RFC3339); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}
