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

var (
	byteOrderMark = []byte("\ufeff")
	gzipMark      = []byte{0x1f, 0x8b}
	utf16LEMark   = []byte{0xff, 0xfe}
	utf16BEMark   = []byte{0xfe, 0xff}

	errLineTooLong = errors.New("longer than 1 MiB")
)

// savedLines yields the lines of a log as it was saved, and ends at an error. In a log that jq has indented
// or made into an array, each event counts as a line. A line is valid until the next is asked for.
func savedLines(r io.Reader) iter.Seq2[[]byte, error] {
	buffered := bufio.NewReader(r)
	_, _ = buffered.Peek(1) // one read, so that a pipe is not waited for
	head, _ := buffered.Peek(buffered.Buffered())
	if err := otherEncoding(head); err != nil {
		return func(yield func([]byte, error) bool) { yield(nil, err) }
	}
	text := bytes.TrimLeft(bytes.TrimPrefix(head, byteOrderMark), " \t\r\n")
	array := bytes.HasPrefix(text, []byte("["))
	indented := bytes.HasPrefix(text, []byte("{\n")) || bytes.HasPrefix(text, []byte("{\r\n"))
	if !array && !indented {
		return textLines(buffered)
	}
	_, _ = buffered.Discard(len(head) - len(text))
	return jsonValues(buffered, array)
}

func textLines(r io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(make([]byte, 0, 64<<10), maxLineBytes)
		for scanner.Scan() {
			if !yield(bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), byteOrderMark)), nil) {
				return
			}
		}
		err := scanner.Err()
		if errors.Is(err, bufio.ErrTooLong) {
			err = errLineTooLong
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// jsonValues yields the values that follow one another, or those of one array.
func jsonValues(r io.Reader, array bool) iter.Seq2[[]byte, error] {
	const maxIndentedBytes = 8 * maxLineBytes
	return func(yield func([]byte, error) bool) {
		input := &io.LimitedReader{R: r, N: maxIndentedBytes}
		decoder := json.NewDecoder(input)
		if array {
			_, _ = decoder.Token() // the bracket that savedLines has seen
		}
		for !array || decoder.More() {
			line, err := nextValue(decoder)
			if errors.Is(err, io.EOF) && !array {
				return
			}
			if !yield(line, err) || err != nil {
				return
			}
			input.N = maxIndentedBytes
		}
		if err := endOfArray(decoder); err != nil {
			yield(nil, err)
		}
	}
}

func nextValue(decoder *json.Decoder) ([]byte, error) {
	var value json.RawMessage
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("the event is damaged or cut short, counting one line for each event: %w", err)
	}
	var line bytes.Buffer
	err := json.Compact(&line, value)
	if line.Len() >= maxLineBytes {
		return nil, errLineTooLong
	}
	return line.Bytes(), err
}

func endOfArray(decoder *json.Decoder) error {
	if _, err := decoder.Token(); err != nil {
		return errors.New("the array of events is cut short")
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("something follows the array of events")
	}
	return nil
}

// otherEncoding names a file that is not UTF-8 text, by its first bytes.
func otherEncoding(head []byte) error {
	switch {
	case bytes.HasPrefix(head, gzipMark):
		return errors.New("it is compressed with gzip; unpack it first")
	case bytes.HasPrefix(head, utf16LEMark), bytes.HasPrefix(head, utf16BEMark):
		return errors.New("it is in UTF-16; convert it to UTF-8")
	}
	return nil
}

// otherForm names a line that is something else of allclear's, or no JSON object at all.
func otherForm(line []byte) error {
	const export = "; export a log with allclear history -o jsonl"
	if !bytes.HasPrefix(line, []byte("{")) {
		return errors.New("damaged event: it is not a JSON object" + export)
	}
	var shape struct{ V, State, Verdict json.RawMessage }
	if err := json.Unmarshal(line, &shape); err != nil || shape.V != nil {
		return nil
	}
	switch {
	case shape.State != nil:
		return errors.New("this is a verdict, and not a log" + export)
	case shape.Verdict != nil:
		return errors.New("this is the timeline of history -o json, and not a log" + export)
	}
	return nil
}
