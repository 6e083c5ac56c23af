package events_test

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/testharness"
)

func TestLogsThatHaveBeenThroughJQ(t *testing.T) {
	log, err := testharness.Recording("budget")
	if err != nil {
		t.Fatal(err)
	}
	var indented strings.Builder
	for _, event := range log {
		text, _ := json.MarshalIndent(event, "", "  ")
		indented.WriteString(string(text) + "\n")
	}
	slurped, _ := json.MarshalIndent(log, "", "  ")
	compact, _ := json.Marshal(log)
	for _, text := range []string{indented.String(), string(slurped), "\ufeff" + string(compact)} {
		got, err := events.ReadLog(strings.NewReader(text))
		if again, _ := json.Marshal(got); err != nil || string(again) != string(compact) {
			t.Errorf("%.20q gives %d events of %d, and the error %v", text, len(got), len(log), err)
		}
	}
	for text, want := range map[string]string{
		string(compact[:len(compact)-1]): "cut short", string(compact) + "[]": "follows the array", indented.String()[:100]: "cut short",
		"\x1f\x8b\x08": "gzip", "\xff\xfe{\x00": "UTF-16", `{"id":"x","state":"complete"}`: "a verdict", `{"verdict":{}}`: "timeline", "ID,STATE": "-o jsonl",
	} {
		if _, err := events.ReadLog(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gives %v, want %q", text, err, want)
		}
	}
}

func TestInAFormOfJQsAnErrorCountsEventsAsLines(t *testing.T) {
	long := `{"v":1,"n":2,"more":"` + strings.Repeat("x", 2<<20) + `"}`
	for text, want := range map[string]string{
		"[\n" + opened + ",\n\n" + tick + ",\n" + tick + "]": "line 3: event 2 stands where event 3",
		"[" + opened + "," + long + "]":                      "line 2: longer than 1 MiB",
		"[" + opened + ",":                                   "line 2: the event is damaged or cut short",
		"{\n" + opened[1:] + "\n]":                           "line 2: the event is damaged or cut short",
		"[]":                                                 "the log is empty",
	} {
		if _, err := events.ReadLog(strings.NewReader(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.20q gives %v, want %q", text, err, want)
		}
	}
}

func TestScanLogYieldsAnEventBeforeItReadsOn(t *testing.T) {
	broken := errors.New("the pipe broke")
	var seen int
	var last error
	for _, last = range events.ScanLog(io.MultiReader(strings.NewReader(opened+"\n"+tick+"\n"), iotest.ErrReader(broken))) {
		seen++
	}
	if seen != 3 || !errors.Is(last, broken) || !strings.HasPrefix(last.Error(), "line 3") {
		t.Fatalf("got %d results, and last %v", seen, last)
	}
}
