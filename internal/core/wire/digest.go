package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Digest turns any text into 32 hexadecimal digits, which are safe in subjects and keys. Moving text
// between parts changes the result.
func Digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
