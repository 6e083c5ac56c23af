package events

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
)

const (
	maxLineBytes = 1 << 20 // NATS's limit for a message, so no stored event is longer
	maxLogBytes  = 1 << 30
)

// ReadLog reads an exported log: one event per line. It tolerates CRLF, a byte order mark and blank
// lines. An error names the line.
func ReadLog(r io.Reader) ([]Event, error) {
	for log, err := range (&logReader{}).logs(r) {
		return log, err
	}
	return nil, errors.New("the log is empty")
}

// ReadLogs reads the drains of a backup, which is any number of logs one after another. It stops at the first error.
func ReadLogs(r io.Reader) iter.Seq2[[]Event, error] { return (&logReader{backup: true}).logs(r) }

// ScanLog yields the events of an exported log as they are read, so that it need not fit in memory.
func ScanLog(r io.Reader) iter.Seq2[Event, error] { return (&logReader{}).events(r) }

// ScanLogs does the same for a backup, in which each opened event begins another log.
func ScanLogs(r io.Reader) iter.Seq2[Event, error] { return ScanBackup(r, nil) }

// ScanBackup is ScanLogs, and hands the facts of rolls to the function.
func ScanBackup(r io.Reader, roll func(SavedRollFact)) iter.Seq2[Event, error] {
	return (&logReader{backup: true, roll: roll}).events(r)
}

// logReader goes once through a saved log, and checks that each event is in its place.
type logReader struct {
	// backup allows several logs, and the facts of rolls. Those go to roll, unless that is nil.
	backup bool
	roll   func(SavedRollFact)

	line int
	// count and size are the events and the bytes of the current log, so far.
	count, size int
}

// events ends with the first line that is damaged or out of place.
func (l *logReader) events(r io.Reader) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for text, err := range savedLines(r) {
			l.line++
			var event Event
			var found bool
			if err == nil {
				event, found, err = l.take(text)
			}
			if err != nil {
				yield(event, fmt.Errorf("line %d: %w", l.line, err))
				return
			}
			if found && !yield(event, nil) {
				return
			}
		}
	}
}

// take finds no event in a blank line, or in a roll's fact.
func (l *logReader) take(text []byte) (event Event, found bool, err error) {
	if len(text) == 0 {
		return Event{}, false, nil
	}
	event, err = ParseEvent(text)
	if err != nil && l.backup && l.takeRollFact(text) {
		return Event{}, false, nil
	}
	if err != nil {
		return event, false, err
	}
	if l.backup && event.Type == TypeOpened {
		l.count = 0
		l.size = 0
	}
	err = event.Follows(l.count)
	l.count++
	l.size += len(text) + 1
	return event, true, err
}

func (l *logReader) takeRollFact(text []byte) bool {
	saved, ofRoll := savedRollFact(text)
	if ofRoll && l.roll != nil {
		l.roll(saved)
	}
	return ofRoll
}

// logs gathers the events of each log.
func (l *logReader) logs(r io.Reader) iter.Seq2[[]Event, error] {
	return func(yield func([]Event, error) bool) {
		var log []Event
		for event, err := range l.events(r) {
			if l.size > maxLogBytes {
				err = fmt.Errorf("line %d: the log is larger than 1 GiB", l.line)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if event.Type == TypeOpened && len(log) > 0 {
				if !yield(log, nil) {
					return
				}
				log = nil
			}
			log = append(log, event)
		}
		if len(log) > 0 {
			yield(log, nil)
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
	var event Event
	err := json.Unmarshal(line, &event)
	if err != nil || event.Format == 0 {
		if other := otherForm(line); other != nil {
			return Event{}, other
		}
	}
	if err != nil {
		return Event{}, explainUndecoded(line, err)
	}
	return event, event.Validate()
}

// explainUndecoded says why a JSON object did not decode as an event.
func explainUndecoded(line []byte, err error) error {
	// A newer format may have changed any field but its version.
	var head struct {
		Format int `json:"v"`
	}
	if json.Unmarshal(line, &head) == nil && head.Format > NewestFormat {
		return (&Event{Format: head.Format}).Validate()
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && syntax.Offset == int64(len(line)) {
		return fmt.Errorf("the event is cut short: %w", err)
	}
	return fmt.Errorf("damaged event: %w", err)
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
