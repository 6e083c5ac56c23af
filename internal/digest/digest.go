// Package digest turns arbitrary text into a fixed token that is safe in subjects and keys.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Of returns 32 hexadecimal digits for the parts. Moving text between parts changes the result.
func Of(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
