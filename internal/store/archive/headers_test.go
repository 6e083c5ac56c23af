package archive

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/testharness"
)

// A record's checksum leaves out the length of its headers. So NATS hands on a record whose length is
// damaged, with its body beginning in the wrong place.

// eachHeaderLengthFlip runs the check on copies of the folder. In each, one bit of that length is
// flipped, in the stream's last record or in the one before it.
func eachHeaderLengthFlip(t *testing.T, whole, stream string, check func(stored)) {
	const lengthBytes = 4
	const lowBits = 10 // with a higher one, the headers would outgrow the record, and NATS refuses it
	file := filepath.Join("jetstream/ALLCLEAR/streams", stream, "msgs/1.blk")
	block, err := os.ReadFile(filepath.Join(whole, file))
	must(t, err)
	headers := []byte("NATS/1.0\r\n")
	last := bytes.LastIndex(block, headers)
	records := map[string]int{"the last record": last, "an earlier record": bytes.LastIndex(block[:last], headers)}
	for record, headersAt := range records {
		for bit := range lowBits {
			t.Run(fmt.Sprintf("bit %d in %s", bit, record), func(t *testing.T) {
				t.Parallel()
				path := t.TempDir()
				must(t, os.CopyFS(path, os.DirFS(whole)))
				damaged := bytes.Clone(block)
				damaged[headersAt-lengthBytes+bit/8] ^= 1 << (bit % 8)
				must(t, os.WriteFile(filepath.Join(path, file), damaged, 0o600))
				check(open(t, path))
			})
		}
	}
}

func TestADamagedHeaderLengthIsFoundInARoll(t *testing.T) {
	whole, _ := folderWithRolls(t)
	eachHeaderLengthFlip(t, whole, "ALLCLEAR_ROLLS", func(s stored) {
		if damaged := s.requireRolls(); damaged != 1 || len(s.faults()) == 0 {
			s.t.Fatalf("%d rolls are damaged, and verify finds %+v", damaged, s.faults())
		}
	})
}

func TestADamagedHeaderLengthIsFoundInADrain(t *testing.T) {
	whole := t.TempDir()
	s := open(t, whole)
	want := s.play(testharness.NewScenario("node/n", "shop/a", "shop/b").After(time.Second).Vanishes("shop/a").Stops("shop/b"))
	s.close()
	eachHeaderLengthFlip(t, whole, "ALLCLEAR_LOG", func(s stored) {
		got, err := s.verdict(want.ID)
		if faults := s.faults(); !errors.As(err, new(*journal.DamageError)) || len(faults) == 0 {
			s.t.Fatalf("it is %s, with the error %v and the faults %v", got.State, err, faults)
		}
	})
}
