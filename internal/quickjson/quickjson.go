// Package quickjson reads JSON as encoding/json does, in a fraction of the time.
package quickjson

import (
	"bytes"
	"encoding/json"

	quick "github.com/segmentio/encoding/json"
)

// Decode leaves anything unusual to encoding/json, so that all releases take and refuse the same, in the same words.
func Decode[T any](data []byte) (T, error) {
	var value T
	rest, err := quick.Parse(data, &value, quick.DisallowUnknownFields|quick.DontMatchCaseInsensitiveStructFields)
	if err == nil && len(rest) == 0 && timesAreWellFormed(data) && !mayOverflow(data) {
		return value, nil
	}
	value = *new(T)
	err = json.Unmarshal(data, &value)
	return value, err
}

// timesAreWellFormed checks their separators, for which the quick parser takes other characters too.
func timesAreWellFormed(data []byte) bool {
	for {
		before, after, found := bytes.Cut(data, []byte(`Z"`))
		if !found {
			return true
		}
		t := before[bytes.LastIndexByte(before, '"')+1:]
		data = after
		if len(t) >= len("2006-01-02T15:04:05") && (t[4] != '-' || t[7] != '-' || t[10] != 'T' || t[13] != ':' || t[16] != ':') {
			return false
		}
	}
}

// mayOverflow reports whether there are 19 digits in a row. The quick parser can let such a number wrap around.
func mayOverflow(data []byte) bool {
	const long = 19
	for end, run := long-1, 0; end < len(data); end += long - run {
		for run = 0; data[end-run]-'0' <= 9; {
			run++
			if run == long {
				return true
			}
		}
	}
	return false
}
