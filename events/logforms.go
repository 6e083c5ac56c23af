package events

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

var byteOrderMark = []byte("\ufeff")

// asLines undoes what jq does to a log: it may be indented, or one array. It names the other forms that it knows.
func asLines(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	_, _ = buffered.Peek(1) // one read, so that a pipe is not waited for
	head, _ := buffered.Peek(buffered.Buffered())
	text := bytes.TrimLeft(bytes.TrimPrefix(head, byteOrderMark), " \t\r\n")
	switch array := bytes.HasPrefix(text, []byte("[")); {
	case bytes.HasPrefix(head, []byte{0x1f, 0x8b}):
		return &compacted{err: errors.New("it is compressed with gzip; unpack it first")}
	case bytes.HasPrefix(head, []byte{0xff, 0xfe}), bytes.HasPrefix(head, []byte{0xfe, 0xff}):
		return &compacted{err: errors.New("it is in UTF-16; convert it to UTF-8")}
	case array || bytes.HasPrefix(text, []byte("{\n")) || bytes.HasPrefix(text, []byte("{\r\n")):
		_, _ = buffered.Discard(len(head) - len(text))
		c := &compacted{input: &io.LimitedReader{R: buffered, N: 8 * maxLineBytes}, array: array}
		c.decoder = json.NewDecoder(c.input)
		if array {
			_, c.err = c.decoder.Token()
		}
		return c
	}
	return buffered
}

// compacted gives each JSON value a line.
type compacted struct {
	input   *io.LimitedReader
	decoder *json.Decoder
	array   bool
	line    bytes.Buffer
	err     error
}

func (c *compacted) Read(p []byte) (int, error) {
	if c.line.Len() == 0 && c.err == nil {
		c.input.N = 8 * maxLineBytes // indenting makes an event a few times longer
		c.err = c.next()
	}
	if c.line.Len() == 0 {
		return 0, c.err
	}
	return c.line.Read(p)
}

func (c *compacted) next() error {
	if c.array && !c.decoder.More() {
		if _, err := c.decoder.Token(); err != nil {
			return errors.New("the array of events is cut short")
		} else if _, err := c.decoder.Token(); !errors.Is(err, io.EOF) {
			return errors.New("something follows the array of events")
		}
		return io.EOF
	}
	var value json.RawMessage
	if err := c.decoder.Decode(&value); errors.Is(err, io.EOF) && !c.array {
		return io.EOF
	} else if err != nil {
		return fmt.Errorf("the event is damaged or cut short, counting one line for each event: %w", err)
	}
	defer c.line.WriteByte('\n')
	return json.Compact(&c.line, value)
}

// otherForm names a line that is something else of allclear's, or no JSON object at all.
func otherForm(line []byte) error {
	const export = "; export a log with allclear history -o jsonl"
	var shape struct{ V, State, Verdict json.RawMessage }
	switch err := json.Unmarshal(line, &shape); {
	case !bytes.HasPrefix(line, []byte("{")):
		return errors.New("damaged event: it is not a JSON object" + export)
	case err == nil && shape.V == nil && shape.State != nil:
		return errors.New("this is a verdict, and not a log" + export)
	case err == nil && shape.V == nil && shape.Verdict != nil:
		return errors.New("this is the timeline of history -o json, and not a log" + export)
	}
	return nil
}
