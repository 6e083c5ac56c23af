// Package report is the format in which allclear-hook's results travel in a container's
// termination message: one line a script, among whatever else the container wrote there.
package report

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"github.com/allclear-io/allclear/events"
)

const (
	prefix = "allclear-hook/1 "
	// ran is the line that every run leaves, with or without a script.
	ran = prefix + "{}\n"
	// maxBytes is all that the kubelet keeps of a termination message.
	maxBytes  = 4096
	maxName   = 100
	maxDetail = 160
)

// Merge replaces the results in a message, and keeps as much of its other text as fits.
// Bad outcomes come first, because the kubelet cuts the end off in a pod of many containers.
func Merge(message string, scripts []events.Script) string {
	var merged strings.Builder
	for _, done := range []bool{false, true} {
		for _, script := range scripts {
			if (script.Outcome == events.ScriptDone) != done {
				continue
			}
			if line, err := json.Marshal(tidy(script)); err == nil && merged.Len()+len(prefix)+len(line) < maxBytes {
				merged.WriteString(prefix + string(line) + "\n")
			}
		}
	}
	if merged.Len()+len(ran) <= maxBytes {
		merged.WriteString(ran)
	}
	for line := range strings.Lines(message) {
		if !strings.HasPrefix(line, prefix) {
			merged.WriteString(line[:min(len(line), maxBytes-merged.Len())])
		}
	}
	return merged.String()
}

// Parse finds the results in a message. Any container may write anything there, so it skips what
// it does not understand, and returns only short, printable text.
func Parse(message string) []events.Script {
	var scripts []events.Script
	outcomes := []events.ScriptOutcome{events.ScriptDone, events.ScriptFailed, events.ScriptCutOff}
	for line := range strings.Lines(message[:min(len(message), maxBytes)]) {
		var script events.Script
		_, text, found := strings.Cut(line, prefix)
		if !found {
			continue
		}
		err := json.Unmarshal([]byte(text), &script)
		if err == nil && script.Name != "" && slices.Contains(outcomes, script.Outcome) {
			scripts = append(scripts, tidy(script))
		}
	}
	return scripts
}

// Marked reports whether a hook has written to the message, and whether that is one which always does.
// The first release wrote nothing where it had no script.
func Marked(message string) (written, always bool) {
	return strings.Contains(message, prefix), strings.Contains(message, ran)
}

func tidy(s events.Script) events.Script {
	return events.Script{Name: printable(s.Name, maxName), Outcome: s.Outcome, Took: max(s.Took, 0), Detail: printable(s.Detail, maxDetail)}
}

func printable(text string, limit int) string {
	runes := []rune(text)
	runes = runes[:min(len(runes), limit)]
	for i, r := range runes {
		if !unicode.IsPrint(r) {
			runes[i] = ' '
		}
	}
	return string(runes)
}
