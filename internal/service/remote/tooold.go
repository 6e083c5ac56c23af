package remote

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"

	"github.com/allclear-io/allclear/internal/core/wire"
)

// unknownField goes by the text, which is all that a released service sends.
var unknownField = regexp.MustCompile(`^malformed request: json: unknown field "(\w+)"`)

// features names what a field of a request stands for, where that is not plain.
var features = map[string]string{
	"defaults": "a drain's options from a file",
	"survey":   "a check with no target",
}

// tooOldError is an older service's refusal of a request with a field that it does not know.
type tooOldError struct{ field string }

func (e tooOldError) Error() string {
	feature := cmp.Or(features[e.field], strconv.Quote(e.field))
	return fmt.Sprintf("the service is too old for %s; upgrade it, or leave --server out", feature)
}

// Unwrap keeps the exit code of a request that is refused as it stands.
func (e tooOldError) Unwrap() error { return &wire.UsageError{Message: e.Error()} }
