//go:build linux

package shell

import (
	"bufio"
	"context"
	"io"
	"os"
	"testing"
)

// A pipe ends only when every process that holds it has.
func pipe(t *testing.T) (*bufio.Reader, *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return bufio.NewReader(r), w
}

func TestEndingAHookEndsItsChildren(t *testing.T) {
	r, w := pipe(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = r.ReadString('\n')
		cancel()
	}()
	if err := Run(ctx, `(sleep 20; echo child) & sh -c 'echo begun; sleep 20; echo grandchild'; echo shell`, nil, w); err == nil {
		t.Fatal("a hook that was ended has succeeded")
	}
	w.Close()
	if rest, _ := io.ReadAll(r); len(rest) > 0 {
		t.Fatalf("these ran on: %s", rest)
	}
}

func TestAHookMayLeaveWorkBehind(t *testing.T) {
	r, w := pipe(t)
	gate := t.TempDir() + "/gate"
	if err := Run(t.Context(), `(until [ -e "$GATE" ]; do sleep 0.05; done; echo later) &`, []string{"GATE=" + gate}, w); err != nil {
		t.Fatal(err)
	}
	w.Close()
	if err := os.WriteFile(gate, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if rest, _ := io.ReadAll(r); string(rest) != "later\n" {
		t.Fatalf("the child wrote %q", rest)
	}
}
