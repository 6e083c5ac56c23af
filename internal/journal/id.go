package journal

import (
	"crypto/rand"
	"regexp"
	"strings"
	"time"
)

// idPattern has capitals, which no Kubernetes name has, so an ID is never taken for a node.
var idPattern = regexp.MustCompile(`^\d{8}T\d{6}Z-[a-z2-7]{8}$`)

// IsID reports whether the text has the form of a drain's ID.
func IsID(text string) bool { return idPattern.MatchString(text) }

// NewID returns an ID that sorts by time.
func NewID(now time.Time) string {
	return now.UTC().Format("20060102T150405Z-") + strings.ToLower(rand.Text()[:8])
}
