package embedded

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

const (
	testKey = testStream + "-1"
	// farBit puts a sequence past harmlessJump, and yet costs a NATS that reads it only some megabytes.
	farBit = 2 * harmlessJump
)

// testBlock is one that NATS has written.
type testBlock struct {
	t            *testing.T
	folder, file string
	records      []blockRecord
}

func newBlock(t *testing.T, messages ...string) testBlock {
	b := testBlock{t: t, folder: t.TempDir()}
	stored(t, b.folder, messages...).leave()
	b.file = filepath.Join(b.folder, "jetstream/ALLCLEAR/streams", testStream, "msgs/1.blk")
	var err error
	b.records, err = readRecords(b.content(), testKey)
	must(t, err)
	return b
}

func (b testBlock) content() []byte {
	content, err := os.ReadFile(b.file)
	must(b.t, err)
	return content
}

func (b testBlock) setSequence(record int, sequence uint64) {
	must(b.t, overwrite(b.file, b.records[record].offset+sequenceAt, binary.LittleEndian.AppendUint64(nil, sequence)))
}

// This fails once NATS changes its format, and blocks.go no longer protects anything.
func TestTheRecordsThatNATSWritesVerify(t *testing.T) {
	b := newBlock(t, "a", "b", "c")
	if len(b.records) != 3 {
		t.Fatalf("got %+v", b.records)
	}
	for i, record := range b.records {
		if !record.whole || record.sequence != uint64(i+1) {
			t.Errorf("record %d is %+v", i, record)
		}
	}
}

func TestOnlyASequenceThatIsFarOffIsOverwritten(t *testing.T) {
	b := newBlock(t, "a", "b", "c", "d")
	b.setSequence(1, 100)
	b.setSequence(2, 1)
	want := b.content()
	b.setSequence(2, 3|farBit)
	must(t, defuseBlocks(b.folder, 1))
	if !bytes.Equal(b.content(), want) {
		records, _ := readRecords(b.content(), testKey)
		t.Fatalf("got %+v", records)
	}
}

func TestNothingIsWrittenToABlockInWhichNoRecordVerifies(t *testing.T) {
	b := newBlock(t, "a", "b", "c")
	b.setSequence(2, 3|farBit)
	before := b.content()
	must(t, defuse(b.file, "the key of another format"))
	if !bytes.Equal(b.content(), before) {
		t.Fatal("the block was changed")
	}
}

func TestNATSItselfRefusesABlockWhoseOnlyRecordIsFarOff(t *testing.T) {
	b := newBlock(t, "a")
	b.setSequence(0, 1|farBit)
	u := join(t, b.folder)
	if got, err := u.read(1); err == nil {
		t.Fatalf("read %q", got)
	}
	stream, err := u.js.Stream(t.Context(), testStream)
	must(t, err)
	if state := stream.CachedInfo().State; state.LastSeq > 1 || state.NumDeleted > 1 {
		t.Fatalf("NATS believed the sequence: %+v", state)
	}
}

func TestABlockThatIsCutShortIsReadAsFarAsItGoes(t *testing.T) {
	b := newBlock(t, "a", "b")
	content := b.content()
	for length := range len(content) {
		var want int
		if length >= b.records[1].offset {
			want = 1
		}
		if records, err := readRecords(content[:length], testKey); err != nil || len(records) != want {
			t.Fatalf("%d bytes give %+v, %v", length, records, err)
		}
	}
}
