//go:build realcluster

package realcluster

import (
	"strings"
	"testing"
	"time"
)

// patience only turns a hang into a failure. It is far above what any step needs on a busy machine.
const patience = 100 * time.Second

// outOfTime is the --timeout of a drain that is meant to get stuck. On a busy machine, it first does all that it can.
const outOfTime = "6s"

// await polls until the condition holds.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	poll := time.NewTicker(150 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); !holds(); <-poll.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("no mention of %q in: %s", word, text)
		}
	}
}
