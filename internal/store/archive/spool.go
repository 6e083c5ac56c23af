package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
)

// spool holds logs in a file, in the form of a backup, and knows the best copy of each.
type spool struct {
	file    *os.File
	writer  *bufio.Writer
	size    int64
	fault   error
	copies  map[string]*logCopy
	writing *logCopy
}

// logCopy is one drain's log in a spool.
type logCopy struct {
	id           string
	began        time.Time
	offset, size int64
	// count is the number of its events, and whole the number before it first says that it has lost some.
	count, whole int
}

func newSpool(folder string) (*spool, error) {
	file, err := os.CreateTemp(folder, ".rebuild-")
	return &spool{file: file, writer: bufio.NewWriter(file), copies: map[string]*logCopy{}}, err
}

// close leaves the file only if it was given another name.
func (s *spool) close() {
	s.file.Close()
	os.Remove(s.file.Name())
}

// add writes the next event of a log, or the first of another.
func (s *spool) add(event *events.Event) {
	if event.Type == events.TypeOpened {
		s.writing = &logCopy{id: event.Opened.ID, began: event.At, offset: s.size}
	}
	line, err := json.Marshal(event)
	if err == nil {
		_, err = s.writer.Write(append(line, '\n'))
	}
	log := s.writing
	s.fault = cmp.Or(s.fault, err)
	s.size += int64(len(line)) + 1
	log.size = s.size - log.offset
	if log.whole == log.count && event.Loss == nil {
		log.whole++
	}
	log.count++
	if best := s.copies[log.id]; best == nil || log.isBetterThan(best) {
		s.copies[log.id] = log
	}
}

func (c *logCopy) isBetterThan(other *logCopy) bool {
	if c.whole != other.whole {
		return c.whole > other.whole
	}
	return c.count > other.count
}

// load adds a backup, and fails unless all of it is valid.
func (s *spool) load(backup io.Reader, rolls *savedRolls) error {
	var drain fsm.Drain
	for event, err := range events.ScanBackup(backup, rolls.add) {
		if err != nil {
			return err
		}
		if event.Type == events.TypeOpened {
			drain = fsm.Drain{}
			if !journal.IsID(event.Opened.ID) {
				return fmt.Errorf("%.80q is not a drain's ID", event.Opened.ID)
			}
		}
		if err := drain.Apply(&event); err != nil {
			return fmt.Errorf("drain %s: event %d: %w", drain.Opened().ID, event.N, err)
		}
		s.add(&event)
	}
	return errors.Join(rolls.finish(), s.flush())
}

func (s *spool) flush() error { return errors.Join(s.fault, s.writer.Flush()) }

func (s *spool) oldestFirst() []*logCopy {
	return slices.SortedFunc(maps.Values(s.copies), func(a, b *logCopy) int { return cmp.Or(a.began.Compare(b.began), cmp.Compare(a.offset, b.offset)) })
}

// records yields a copy's events after the first so many, cut into records. A decision stays with its cause.
func (s *spool) records(log *logCopy, skip int) iter.Seq2[[]byte, error] {
	const recordBytes = 256 << 10
	return func(yield func([]byte, error) bool) {
		reader := bufio.NewReader(io.NewSectionReader(s.file, log.offset, log.size))
		var record []byte
		for n := 1; n <= log.count; n++ {
			line, err := reader.ReadBytes('\n')
			if err != nil {
				yield(nil, err)
				return
			}
			if len(record) > 0 && len(record)+len(line) > recordBytes && !followsItsCause(line) {
				if !yield(record, nil) {
					return
				}
				record = nil
			}
			if n > skip {
				record = append(record, line...)
			}
		}
		if len(record) > 0 {
			yield(record, nil)
		}
	}
}

// followsItsCause reads the type where add has put it, since no text of a user's can come before that.
func followsItsCause(line []byte) bool {
	_, rest, _ := bytes.Cut(line, []byte(`"type":"`))
	return bytes.HasPrefix(rest, []byte(events.TypeDecision))
}

// event returns a copy's event with that number.
func (s *spool) event(log *logCopy, n int) (events.Event, error) {
	upToIt := *log
	upToIt.count = n
	for line, err := range s.records(&upToIt, n-1) {
		if err != nil {
			return events.Event{}, err
		}
		return events.ParseEvent(line)
	}
	return events.Event{}, io.ErrUnexpectedEOF
}
