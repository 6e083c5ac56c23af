// Package render writes verdicts, progress and timelines for people.
package render

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/allclear-io/allclear/events"
)

const maxNames = 5

// Plain escapes whatever a terminal would act on, so that a cluster's text stays text on one line.
func Plain(text string) string {
	if !strings.ContainsFunc(text, unprintable) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unprintable(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }

// Linef writes one line of plain text.
func Linef(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, Plain(fmt.Sprintf(format, args...)))
}

// JSON writes a value on one line.
func JSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Table writes rows in aligned columns.
func Table(w io.Writer, rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Plain(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// Duration rounds to what a person would read.
func Duration[D time.Duration | events.Duration](value D) string {
	d := time.Duration(value)
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Target names a target with its namespace, or a Nomad node by its name.
func Target(target events.Target) string {
	switch {
	case target.Alias != "":
		return fmt.Sprintf("%s/%s (%.8s)", target.Kind, target.Alias, target.Name)
	case target.Namespace != "":
		return target.String() + " -n " + target.Namespace
	}
	return target.String()
}

// plural counts a noun whose plural ends in s.
func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func names(all []string) string {
	if len(all) > maxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(all[:maxNames], ", "), len(all)-maxNames)
	}
	return strings.Join(all, ", ")
}

func label(w events.WorkloadVerdict) string { return w.Namespace + "/" + w.Name }
