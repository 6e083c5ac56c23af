// Package when reads times and durations as people type them.
package when

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var daysPattern = regexp.MustCompile(`^(\d{1,4})([dw])(.*)$`)

// Duration reads Go's durations, and days or weeks before them, as in 7d or 1d12h.
func Duration(text string) (time.Duration, error) {
	var days time.Duration
	rest := text
	if parts := daysPattern.FindStringSubmatch(text); parts != nil {
		count, _ := strconv.Atoi(parts[1])
		days = time.Duration(count) * 24 * time.Hour
		rest = parts[3]
		if parts[2] == "w" {
			days *= 7
		}
		if rest == "" {
			return days, nil
		}
	}
	duration, err := time.ParseDuration(rest)
	if err != nil || duration < 0 || days+duration < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 90m, 24h or 7d", text)
	}
	return days + duration, nil
}

// Time reads a duration ago, a date, a local date and time, or RFC 3339. It returns the first and the
// last moment meant, which differ for a date.
func Time(text string, now time.Time) (first, last time.Time, err error) {
	text = strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return first, last, fmt.Errorf("%q is ambiguous: give a unit, as in %sh or %sd", text, text, text)
	}
	if ago, err := Duration(strings.TrimSuffix(text, " ago")); err == nil {
		return now.Add(-ago), now.Add(-ago), nil
	}
	text = inISOForm(text)
	if at, err := time.Parse(time.RFC3339, strings.Replace(text, " ", "T", 1)); err == nil {
		return at, at, nil
	}
	if days, named := map[string]int{"today": 0, "yesterday": -1}[text]; named {
		text = now.AddDate(0, 0, days).Format(time.DateOnly)
	}
	if day, err := time.ParseInLocation(time.DateOnly, text, now.Location()); err == nil {
		return day, day.AddDate(0, 0, 1).Add(-time.Nanosecond), nil
	}
	local := strings.Replace(text, "T", " ", 1)
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04"} {
		if at, err := time.ParseInLocation(layout, local, now.Location()); err == nil {
			typed, _ := time.Parse(layout, local) // the same, with no zone to move it
			if clocksChangeAt(at, layout, typed.Format(layout)) {
				return first, last, fmt.Errorf("%q is ambiguous: the clocks change then, so give an offset, as in RFC 3339", text)
			}
			return at, at, nil
		}
	}
	if dayFirstPattern.MatchString(text) {
		return first, last, fmt.Errorf("%q is ambiguous: either the day or the month could come first, so write YYYY-MM-DD", text)
	}
	return first, last, fmt.Errorf("%q is not a time such as 24h, 7d, 2026-01-31 or 2026-01-31T12:00:00Z", text)
}

// clocksChangeAt reports whether the clocks skip or repeat the local time that was read as that moment.
func clocksChangeAt(at time.Time, layout, local string) bool {
	skipped := at.Format(layout) != local
	repeated := at.Add(time.Hour).Format(layout) == local || at.Add(-time.Hour).Format(layout) == local
	return skipped || repeated
}

var dayFirstPattern = regexp.MustCompile(`^\d{1,2}[/.-]\d{1,2}([/.-]\d{2,4})?$`)
