package when

import (
	"testing"
	"time"
)

func TestWrittenDates(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	const midnight, refused = "2026-12-26T23:00:00Z", ""
	for text, want := range map[string]string{
		"Dec 27, 2026": midnight, "27 december 2026": midnight, "27/12/2026": midnight, "12/27/2026": midnight, "27.12.2026": midnight,
		"5/5/2026":                        "2026-05-04T23:00:00Z",
		"Dec 27, 2026, 2:03:05\u202fPM":   "2026-12-27T13:03:05Z",
		"27/12/2026 9:00":                 "2026-12-27T08:00:00Z",
		"Dec 27, 2026, 14:03:05 GMT":      "2026-12-27T14:03:05Z",
		"Dec 27, 2026, 14:03:05 GMT-8":    "2026-12-27T22:03:05Z",
		"Dec 27, 2026, 14:03:05 GMT+5:30": "2026-12-27T08:33:05Z",
		"01/02/2026 9:00":                 refused,
		"1.2.2026":                        refused,
		"Feb 30, 2026":                    refused,
		"Dec 27, 2026, 25:00":             refused,
		"Dec 27, 2026, 14:03 CST":         refused,
	} {
		first, _, err := Time(text, now)
		got := refused
		if err == nil {
			got = first.UTC().Format(time.RFC3339)
		}
		if got != want {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}
