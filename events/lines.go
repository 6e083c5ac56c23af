package events

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"runtime"
	"slices"
	"sync"
)

type logLine struct {
	number int
	text   []byte
	event  Event
	err    error
}

// parsedLines yields the lines that are not blank, in order. It parses the next chunk on every core
// meanwhile, since decoding JSON is most of a replay. The first line is yielded before any more is read, so
// that something which is no log is refused at once.
func parsedLines(r io.Reader) iter.Seq[*logLine] {
	const chunkBytes = 256 << 10
	return func(yield func(*logLine) bool) {
		scanner := bufio.NewScanner(asLines(r))
		scanner.Buffer(make([]byte, 0, 64<<10), maxLineBytes)
		current := &chunk{}
		next := &chunk{}
		number, more := current.begin(scanner, 0, 1)
		if !current.each(yield) {
			return
		}
		for more {
			number, more = next.begin(scanner, number, chunkBytes)
			if !current.each(yield) {
				return
			}
			current, next = next, current
		}
		if !current.each(yield) {
			return
		} else if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(&logLine{number: number + 1, err: errors.New("longer than 1 MiB")})
		} else if err != nil {
			yield(&logLine{number: number + 1, err: err})
		}
	}
}

// chunk is some lines that are being parsed.
type chunk struct {
	lines   []logLine
	texts   []byte
	parsers sync.WaitGroup
}

// begin reads about so many bytes that follow a line, and returns the number of the last.
func (c *chunk) begin(scanner *bufio.Scanner, number, size int) (_ int, more bool) {
	for len(c.texts) < size {
		more = scanner.Scan()
		if !more {
			break
		}
		number++
		if text := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), byteOrderMark)); len(text) > 0 {
			c.texts = append(c.texts, text...)
			c.lines = append(c.lines, logLine{number: number, text: c.texts[len(c.texts)-len(text):]})
		}
	}
	for part := range slices.Chunk(c.lines, len(c.lines)/runtime.GOMAXPROCS(0)+1) {
		c.parsers.Go(func() {
			for i := range part {
				part[i].event, part[i].err = ParseEvent(part[i].text)
			}
		})
	}
	return number, more
}

// each yields the lines, and leaves the chunk empty.
func (c *chunk) each(yield func(*logLine) bool) bool {
	c.parsers.Wait()
	for i := range c.lines {
		if !yield(&c.lines[i]) {
			return false
		}
	}
	c.lines = c.lines[:0]
	c.texts = c.texts[:0]
	return true
}
