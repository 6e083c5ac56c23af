package when

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a window must mean the same in an image that has no zone files
)

// Window is some hours of some days of the week, by the clocks of one place.
type Window struct {
	// days are those on which it opens. It may close on the next.
	days     [7]bool
	from, to int // minutes of the day
	zone     *time.Location
}

var hoursPattern = regexp.MustCompile(`^([01]?\d|2[0-3]):([0-5]\d)-([01]?\d|2[0-4]):([0-5]\d)$`)

var oneDigitEnd = regexp.MustCompile(`-\d:`)

// ParseWindow reads "Mon-Fri 22:00-05:00 Europe/Berlin". Without days it is daily.
func ParseWindow(text string) (w Window, err error) {
	fields := strings.Fields(text)
	if len(fields) == 2 && hoursPattern.MatchString(fields[0]) {
		fields = slices.Insert(fields, 0, "Mon-Sun")
	}
	if len(fields) != 3 {
		return w, errors.New("give days, hours and a time zone, such as 'Mon-Fri 22:00-05:00 Europe/Berlin'")
	}
	err = cmp.Or(w.parseDays(fields[0]), w.parseHours(fields[1]), w.parseZone(fields[2]))
	return w, err
}

func (w *Window) parseDays(text string) error {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first := weekday(from)
		last := weekday(to)
		emptyRange := isRange && first == last
		if first < 0 || last < 0 || emptyRange {
			return fmt.Errorf("%q is not a day or a range of days, such as Sat or Mon-Fri", part)
		}
		for day := first; day != last; day = (day + 1) % 7 {
			w.days[day] = true
		}
		w.days[last] = true
	}
	return nil
}

func (w *Window) parseHours(text string) error {
	var h1, m1, h2, m2 int
	_, err := fmt.Sscanf(text, "%d:%d-%d:%d", &h1, &m1, &h2, &m2)
	w.from = h1*60 + m1
	w.to = h2*60 + m2
	mayMeanAfternoon := w.to < w.from && h1 <= 12 && oneDigitEnd.MatchString(text)
	if err != nil || !hoursPattern.MatchString(text) || w.to > 24*60 || mayMeanAfternoon {
		return fmt.Errorf("%q is not hours by the 24-hour clock, such as 22:00-05:00", text)
	}
	if w.from == w.to {
		return fmt.Errorf("%s could mean never or all day; for all day give 00:00-24:00", text)
	}
	return nil
}

func (w *Window) parseZone(name string) error {
	zone, err := time.LoadLocation(name)
	namesOnePlace := name == "UTC" || strings.Contains(name, "/")
	if err != nil || !namesOnePlace {
		return fmt.Errorf("%q does not name one time zone: give UTC, or a place such as Europe/Berlin", name)
	}
	w.zone = zone
	return nil
}

func weekday(name string) int {
	for day := range time.Weekday(7) {
		if strings.EqualFold(name, day.String()) || strings.EqualFold(name, day.String()[:3]) {
			return int(day)
		}
	}
	return -1
}

func (w Window) holds(at time.Time) bool {
	at = at.In(w.zone)
	minute := at.Hour()*60 + at.Minute()
	day := at.Weekday()
	if w.from < w.to {
		return w.days[day] && minute >= w.from && minute < w.to
	}
	openedToday := w.days[day] && minute >= w.from
	openSinceYesterday := w.days[(day+6)%7] && minute < w.to
	return openedToday || openSinceYesterday
}

// Opens returns when the window next opens, or the zero time if it is open. The zero window always is.
func (w Window) Opens(now time.Time) time.Time {
	if w.zone == nil || w.holds(now) {
		return time.Time{}
	}
	// Stepping needs no rule for an hour that the clocks skip or repeat.
	at := now.Truncate(time.Minute)
	for !w.holds(at) {
		at = at.Add(time.Minute)
	}
	return at.In(w.zone)
}
