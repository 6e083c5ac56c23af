package events

import (
	"bufio"
	"bytes"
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
	for log, err := range readLogs(r, false) {
		return log, err
	}
	return nil, errors.New("the log is empty")
}

// ReadLogs reads a backup, which is any number of logs one after another. It stops at the first error.
func ReadLogs(r io.Reader) iter.Seq2[[]Event, error] { return readLogs(r, true) }

func readLogs(r io.Reader, several bool) iter.Seq2[[]Event, error] {
	return func(yield func([]Event, error) bool) {
		lines := bufio.NewScanner(r)
		lines.Buffer(make([]byte, 0, 64<<10), maxLineBytes)
		var log []Event
		number, size := 0, 0
		for lines.Scan() {
			number++
			size += len(lines.Bytes()) + 1
			line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
			if len(line) == 0 && size <= maxLogBytes {
				continue
			}
			event, err := ParseEvent(line)
			if several && err == nil && event.Type == TypeOpened && len(log) > 0 {
				if !yield(log, nil) {
					return
				}
				log, size = nil, 0
			}
			if size > maxLogBytes {
				err = errors.New("the log is larger than 1 GiB")
			} else if err == nil {
				err = event.Follows(len(log))
			}
			if err != nil {
				yield(nil, fmt.Errorf("line %d: %w", number, err))
				return
			}
			log = append(log, event)
		}
		switch err := lines.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(nil, fmt.Errorf("line %d: longer than 1 MiB", number+1))
		case err != nil:
			yield(nil, fmt.Errorf("line %d: %w", number+1, err))
		case len(log) > 0:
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
	if err == nil {
		return event, event.Validate()
	}
	// A newer format may have changed any field but its version.
	var head struct {
		Format int `json:"v"`
	}
	if json.Unmarshal(line, &head) == nil && head.Format > Format {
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
