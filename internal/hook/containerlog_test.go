//go:build unix

package hook

import (
	"os"
	"testing"
)

func TestAStalledLogDropsOutput(t *testing.T) {
	unread, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Close()
	log := &lossyLog{file: pipe}
	defer log.Close()
	for range 3 {
		if n, err := log.Write(make([]byte, 1<<20)); n != 1<<20 || err != nil || !log.stalled.Load() {
			t.Fatalf("wrote %d, %v", n, err)
		}
	}
}
