//go:build realcluster

package realcluster

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
	"time"
)

// As with verdict, the JSON of check and history is restated here.
type forecast struct {
	Findings []finding `json:"findings"`
	Longest  string    `json:"longest"`
}

type finding struct {
	Severity string `json:"severity"`
	blocker
}

type timeline struct {
	Verdict verdict `json:"verdict"`
	Steps   []span  `json:"steps"`
	Holds   []struct {
		Reason  string `json:"reason"`
		Subject string `json:"subject"`
		Spans   []span `json:"spans"`
	} `json:"holds"`
	Hooks []struct {
		Stage string `json:"stage"`
		Error string `json:"error"`
	} `json:"hooks"`
}

type span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// printedJSON runs a command with -o json, and requires that exit code.
func printedJSON[T any](t *testing.T, a allclear, code int, args ...string) (value T) {
	t.Helper()
	must(t, json.Unmarshal(a.run(t, code, append(args, "-o", "json")...).stdout.Bytes(), &value))
	return value
}

// verdicts returns what a batch printed, and requires that many.
func (p *process) verdicts(t *testing.T, count int) (verdicts []verdict) {
	t.Helper()
	for decoder := json.NewDecoder(bytes.NewReader(p.stdout.Bytes())); decoder.More(); {
		var raw json.RawMessage
		must(t, decoder.Decode(&raw))
		verdicts = append(verdicts, parseVerdict(t, raw))
	}
	if len(verdicts) != count {
		t.Fatalf("%s printed %d verdicts, want %d", p, len(verdicts), count)
	}
	return verdicts
}

func (a allclear) forecast(t *testing.T, code int, args ...string) forecast {
	t.Helper()
	return printedJSON[forecast](t, a, code, append([]string{"check"}, args...)...)
}

// finds requires a finding with that reason, severity and words, and returns it.
func (f forecast) finds(t *testing.T, severity, reason string, words ...string) finding {
	t.Helper()
	i := slices.IndexFunc(f.Findings, func(found finding) bool { return found.Reason == reason })
	if i < 0 {
		t.Fatalf("no finding %s in %+v", reason, f.Findings)
	}
	equal(t, "the severity of "+reason, f.Findings[i].Severity, severity)
	mentions(t, f.Findings[i].Message, words...)
	return f.Findings[i]
}

func (a allclear) timeline(t *testing.T, v verdict) timeline {
	t.Helper()
	return printedJSON[timeline](t, a, 0, "history", v.ID)
}

// heldBy returns the spans of the holds with that reason, or of all for the empty reason.
func (l timeline) heldBy(reason string) (spans []span) {
	for _, hold := range l.Holds {
		if reason == "" || hold.Reason == reason {
			spans = append(spans, hold.Spans...)
		}
	}
	return spans
}

// hookError requires a note of that stage, and returns its error.
func (l timeline) hookError(t *testing.T, stage string) string {
	t.Helper()
	for _, hook := range l.Hooks {
		if hook.Stage == stage {
			return hook.Error
		}
	}
	t.Fatalf("no stage %s in %+v", stage, l.Hooks)
	return ""
}

// requireCovered requires that the spans leave no gap between a drain's start and its end.
func requireCovered(t *testing.T, what string, v verdict, spans []span) {
	t.Helper()
	reached := v.StartedAt
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b span) int { return a.From.Compare(b.From) }) {
		if s.From.After(reached) {
			t.Errorf("%s of %s leave %s unexplained, %s in", what, v.Target.Name, s.From.Sub(reached), reached.Sub(v.StartedAt))
		}
		if s.To.After(reached) {
			reached = s.To
		}
	}
	equal(t, "the time after the last of "+what, v.EndedAt.Sub(reached), 0)
}
