// Package testharness tests automation that is built on allclear, in milliseconds and with no
// cluster: replay an exported log, build a scenario, or play either onto a real NATS server.
package testharness

import (
	"embed"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"strings"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

//go:embed recordings
var recordings embed.FS

// Log is one drain's events.
type Log []events.Event

// Load reads a file written by allclear history -o jsonl.
func Load(path string) (Log, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	log, err := events.ReadLog(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return log, nil
}

// Recording returns the log of a real drain that ships with allclear.
func Recording(name string) (Log, error) {
	file, err := recordings.Open("recordings/" + name + ".jsonl")
	if err != nil {
		return nil, fmt.Errorf("no recording is named %q; there are %s", name, strings.Join(Recordings(), ", "))
	}
	defer file.Close()
	return events.ReadLog(file)
}

// Recordings returns the names that Recording takes.
func Recordings() []string {
	paths, _ := fs.Glob(recordings, "recordings/*.jsonl") // the pattern is valid
	for i, path := range paths {
		paths[i] = strings.TrimSuffix(strings.TrimPrefix(path, "recordings/"), ".jsonl")
	}
	return paths
}

// Replay decides again from the log. It fails if the rules disagree with a recorded decision.
func (log Log) Replay() (events.Verdict, error) { return fsm.Replay(log) }

// Step is an event, and the verdict once it has been applied.
type Step struct {
	Event   events.Event
	Verdict events.Verdict
}

// Steps replays the log one event at a time. It stops after the first error.
func (log Log) Steps() iter.Seq2[Step, error] {
	return func(yield func(Step, error) bool) {
		var drain fsm.Drain
		for i, event := range log {
			if err := drain.Verify(&event); err != nil {
				yield(Step{Event: event}, fmt.Errorf("event %d: %w", i+1, err))
				return
			}
			if !yield(Step{event, drain.Verdict()}, nil) {
				return
			}
		}
	}
}
