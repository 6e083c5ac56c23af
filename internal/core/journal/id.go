package journal

import (
	"crypto/rand"
	"regexp"
	"strings"
	"time"
)

// idPattern has capitals, which no Kubernetes name has, so an ID is never taken for a node.
var idPattern = regexp.MustCompile(`^\d{8}T\d{6}Z-[a-z2-7]{8}$`)

const idTime = "20060102T150405Z-"

// IsID reports whether the text has the form of a drain's ID.
func IsID(text string) bool { return idPattern.MatchString(text) }

// NewID returns an ID that sorts by time.
func NewID(now time.Time) string {
	return now.UTC().Format(idTime) + strings.ToLower(rand.Text()[:8])
}

// startOf returns the second in which the drain began.
func startOf(id string) (time.Time, bool) {
	began, err := time.Parse(idTime, id[:min(len(id), len(idTime))])
	return began, err == nil
}

// Began returns when the drain did. Of one that has lost its opening only the second is known, and this is that second's end.
func (j *Journal) Began() time.Time {
	if began, ok := startOf(j.id); ok && j.Drain.Opened().UID == "" {
		return began.Add(time.Second - 1)
	}
	if j.Count == 0 {
		return time.Time{}
	}
	return j.Log[0].At
}
