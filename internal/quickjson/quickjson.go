// Package quickjson reads JSON as encoding/json does, in a fraction of the time.
package quickjson

import (
	"encoding/json"

	quick "github.com/segmentio/encoding/json"
)

// Decode leaves anything unusual to encoding/json, so that all releases take and refuse the same, in the same words.
func Decode[T any](data []byte) (T, error) {
	var value T
	rest, err := quick.Parse(data, &value, quick.DisallowUnknownFields|quick.DontMatchCaseInsensitiveStructFields)
	if err == nil && len(rest) == 0 {
		return value, nil
	}
	value = *new(T)
	err = json.Unmarshal(data, &value)
	return value, err
}
