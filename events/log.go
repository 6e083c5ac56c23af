package events

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/allclear-io/allclear/internal/quickjson"
)

const (
	maxLineBytes = 1 << 20 // NATS's limit for a message, so no stored event is longer
	maxLogBytes  = 1 << 30
)

// ReadLog reads an exported log: one event per line. It tolerates CRLF, a byte order mark and blank
// lines. An error names the line.
func ReadLog(r io.Reader) ([]Event, error) {
	for log, err := range readLogs(r, false) {
		return log, err
	}
	return nil, errors.New("the log is empty")
}

// ReadLogs reads the drains of a backup, which is any number of logs one after another. It stops at the first error.
func ReadLogs(r io.Reader) iter.Seq2[[]Event, error] { return readLogs(r, true) }

func readLogs(r io.Reader, several bool) iter.Seq2[[]Event, error] {
	return func(yield func([]Event, error) bool) {
		var log []Event
		size := 0
		for line := range orderedLines(r, several, nil) {
			if line.err == nil && line.event.Type == TypeOpened && len(log) > 0 {
				if !yield(log, nil) {
					return
				}
				log = nil
				size = 0
			}
			size += len(line.text) + 1
			if size > maxLogBytes {
				line.err = fmt.Errorf("line %d: the log is larger than 1 GiB", line.number)
			}
			if line.err != nil {
				yield(nil, line.err)
				return
			}
			if len(log) == cap(log) {
				log = slices.Grow(log, len(log)) // append alone would copy a long log several times over
			}
			log = append(log, line.event)
		}
		if len(log) > 0 {
			yield(log, nil)
		}
	}
}

// ScanLog yields the events of an exported log as they are read, so that it need not fit in memory.
func ScanLog(r io.Reader) iter.Seq2[Event, error] { return scan(r, false, nil) }

// ScanLogs does the same for a backup, in which each opened event begins another log.
func ScanLogs(r io.Reader) iter.Seq2[Event, error] { return scan(r, true, nil) }

// ScanBackup is ScanLogs, and hands the facts of rolls to the function.
func ScanBackup(r io.Reader, roll func(SavedRollFact)) iter.Seq2[Event, error] {
	return scan(r, true, roll)
}

func scan(r io.Reader, several bool, roll func(SavedRollFact)) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for line := range orderedLines(r, several, roll) {
			if !yield(line.event, line.err) {
				return
			}
		}
	}
}

// orderedLines ends with the first line that is damaged or out of place.
func orderedLines(r io.Reader, several bool, roll func(SavedRollFact)) iter.Seq[*logLine] {
	return func(yield func(*logLine) bool) {
		count := 0
		for line := range parsedLines(r) {
			if several && line.err != nil {
				if saved, ofRoll := savedRollFact(line.text); ofRoll {
					if roll != nil {
						roll(saved)
					}
					continue
				}
			}
			if several && line.event.Type == TypeOpened {
				count = 0
			}
			if line.err == nil {
				line.err = line.event.Follows(count)
			}
			count++
			if line.err != nil {
				line.err = fmt.Errorf("line %d: %w", line.number, line.err)
			}
			if !yield(line) || line.err != nil {
				return
			}
		}
	}
}

// WriteLog writes events as ReadLog reads them.
func WriteLog(w io.Writer, log []Event) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	for i := range log {
		if err := encoder.Encode(&log[i]); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

// ParseEvent reads and validates one line of a log.
func ParseEvent(line []byte) (Event, error) {
	event, err := quickjson.Decode[Event](line)
	if err == nil && event.Format != 0 {
		return event, event.Validate()
	} else if other := otherForm(line); other != nil {
		return Event{}, other
	} else if err == nil {
		return event, event.Validate()
	}
	// A newer format may have changed any field but its version.
	var head struct {
		Format int `json:"v"`
	}
	if json.Unmarshal(line, &head) == nil && head.Format > NewestFormat {
		return Event{}, (&Event{Format: head.Format}).Validate()
	}
	if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) && bytes.HasPrefix(line, []byte("{")) &&
		syntax.Offset == int64(len(line)) {
		return Event{}, fmt.Errorf("the event is cut short: %w", err)
	}
	return Event{}, fmt.Errorf("damaged event: %w", err)
}

// Follows reports why the event cannot come next in a log that holds count events.
func (e *Event) Follows(count int) error {
	switch {
	case count == 0 && e.Type != TypeOpened:
		return fmt.Errorf("a log begins with an opened event, not with %s event %d", e.Type, e.N)
	case count > 0 && e.Type == TypeOpened:
		return errors.New("a second drain begins here; a log holds one")
	case e.N != count+1:
		return fmt.Errorf("event %d stands where event %d belongs: lines are missing, repeated or out of order", e.N, count+1)
	}
	return nil
}
