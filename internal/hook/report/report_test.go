package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
)

func TestMergeReplacesResultsAndKeepsForeignText(t *testing.T) {
	done := []events.Script{{Name: "db", Outcome: events.ScriptDone, Took: 5}}
	message := Merge(Merge("disk full", []events.Script{{Name: "db", Outcome: events.ScriptCutOff}}), done)
	if !slices.Equal(Parse(message), done) || !strings.HasSuffix(message, "\ndisk full") {
		t.Fatal(message)
	}
}

func TestFailureSurvivesAFullMessage(t *testing.T) {
	failed := events.Script{Name: "last", Outcome: events.ScriptFailed}
	scripts := append(slices.Repeat([]events.Script{{Name: "job", Outcome: events.ScriptDone}}, 500), failed)
	message := Merge(strings.Repeat("x", 9000), scripts)
	if len(message) > maxBytes || Parse(message[:200])[0] != failed {
		t.Fatal(message)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("panic\n" + prefix + `{"name":"a\u001b[2J","outcome":"failed","took":"-1s"}` + "\n" + prefix + `{"na`)
	f.Fuzz(func(t *testing.T, message string) {
		scripts := Parse(message)
		for _, script := range scripts {
			if script.Name == "" || script.Took < 0 || strings.ContainsAny(script.Name+script.Detail, "\x1b\n") {
				t.Fatalf("%+v", script)
			}
		}
		if merged := Merge(message, scripts); len(merged) > maxBytes {
			t.Fatalf("%d bytes", len(merged))
		}
	})
}
