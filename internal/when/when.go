// Package when reads times and durations as people type them.
package when

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

var daysPattern = regexp.MustCompile(`^(\d{1,4})([dw])(.*)$`)

// Duration reads Go's durations, and days or weeks before them, as in 7d or 1d12h.
func Duration(text string) (time.Duration, error) {
	var days time.Duration
	rest := text
	if parts := daysPattern.FindStringSubmatch(text); parts != nil {
		count, _ := strconv.Atoi(parts[1])
		if days, rest = time.Duration(count)*24*time.Hour, parts[3]; parts[2] == "w" {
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
