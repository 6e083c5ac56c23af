package when

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// writtenPattern takes apart a date that ends in its year, and the clock and the offset that may follow.
var writtenPattern = regexp.MustCompile(`^(.+\d{4})(?: (\d[\d:]+(?: [AP]M)?)( (?:GMT|UTC)(?:([+-])(\d\d?)(:\d\d)?)?)?)?$`)

var (
	dateLayouts = []string{
		"Jan 2 2006", "January 2 2006", "2 Jan 2006", "2 January 2006",
		"2/1/2006", "1/2/2006", "2.1.2006", "1.2.2006", "2-1-2006", "1-2-2006",
	}
	clockLayouts = []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM"}
)

// inISOForm rewrites a time such as "27/12/2026", or the web page's "Dec 27, 2026, 14:03:05 GMT+1".
// Text that is none, or that could be two, is returned as it is.
func inISOForm(text string) string {
	words := strings.Fields(strings.ToUpper(strings.ReplaceAll(text, ",", " ")))
	parts := writtenPattern.FindStringSubmatch(strings.Join(words, " "))
	if parts == nil {
		return text
	}
	date := onlyReading(parts[1], dateLayouts, time.DateOnly)
	if parts[2] == "" {
		return cmp.Or(date, text)
	}
	clock := onlyReading(parts[2], clockLayouts, time.TimeOnly)
	if date == "" || clock == "" {
		return text
	}
	if hasZone := parts[3] != ""; hasZone {
		clock += offset(parts[4], parts[5], parts[6])
	}
	return date + " " + clock
}

func offset(sign, hours, minutes string) string {
	return fmt.Sprintf("%s%02s%s", cmp.Or(sign, "+"), hours, cmp.Or(minutes, ":00"))
}

// onlyReading returns the text in the wanted layout. It is empty if no layout fits, or if two disagree.
func onlyReading(text string, layouts []string, wanted string) (only string) {
	for _, layout := range layouts {
		at, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		reading := at.Format(wanted)
		if only != "" && only != reading {
			return ""
		}
		only = reading
	}
	return only
}
