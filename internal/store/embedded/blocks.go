package embedded

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
)

// NATS sizes a block's index by its records' sequences before it looks at their checksums, so one flipped
// bit there has it take all of the machine's memory. It has no setting that checks them first. Removing its
// index file would, but NATS then cuts off every record after the damaged one.
// So this file knows just enough of a block's private format to mend that one field.
const (
	recordHeader    = 22 // the length (4), the sequence (8), the time (8) and the subject's length (2)
	sequenceAt      = 4
	subjectLengthAt = 20
	// hasHeaders is a bit of the length.
	hasHeaders = 1 << 31
	// sequenceFlags mark a record as erased, or as a tombstone.
	sequenceFlags = 3 << 62
	// harmlessJump costs NATS a few megabytes.
	harmlessJump = 1 << 20
)

// Defuse makes the older blocks safe to read, in a folder that was opened without ReadsAll.
func (f *Folder) Defuse() error { return defuseBlocks(f.path, 0) }

// defuseBlocks looks at so many of each stream's newest blocks, or with zero at all.
func defuseBlocks(path string, newest int) error {
	root := os.DirFS(path)
	streams, err := fs.Glob(root, server.JetStreamStoreDir+"/*/streams/*")
	for _, stream := range streams {
		blocks, _ := fs.Glob(root, stream+"/msgs/*.blk") // no stream's name is a pattern
		slices.SortFunc(blocks, func(a, b string) int { return blockNumber(b) - blockNumber(a) })
		if newest > 0 {
			blocks = blocks[:min(len(blocks), newest)]
		}
		for _, block := range blocks {
			key := fmt.Sprintf("%s-%d", filepath.Base(stream), blockNumber(block))
			err = errors.Join(err, defuse(filepath.Join(path, block), key))
		}
	}
	return err
}

func blockNumber(path string) int {
	n, _ := strconv.Atoi(strings.TrimSuffix(filepath.Base(path), ".blk"))
	return n
}

// defuse gives a damaged record whose sequence is far off that of a whole one nearby. It stays damaged.
// If no record is whole, the block may be in a format that this file does not know, and is left as it is.
func defuse(path, key string) error {
	block, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a running server has emptied it
	}
	if err != nil {
		return err
	}
	records, err := readRecords(block, key)
	if err != nil {
		return err
	}
	near, anyWhole := nearSequence(records)
	if !anyWhole {
		return nil
	}
	for _, r := range records {
		if !r.whole && r.sequence&^sequenceFlags > near+harmlessJump {
			err = errors.Join(err, overwrite(path, r.offset+sequenceAt, binary.LittleEndian.AppendUint64(nil, near)))
		}
	}
	return err
}

// nearSequence returns that of the first whole record that is a message, or zero.
func nearSequence(records []blockRecord) (near uint64, anyWhole bool) {
	for _, r := range records {
		anyWhole = anyWhole || r.whole
		if r.whole && r.sequence > 0 && r.sequence&sequenceFlags == 0 {
			return r.sequence, true
		}
	}
	return 0, anyWhole
}

type blockRecord struct {
	offset   int
	sequence uint64
	// whole is set if its checksum is right.
	whole bool
}

// readRecords stops where NATS does: at the first record whose length is impossible.
func readRecords(block []byte, key string) (records []blockRecord, _ error) {
	hashKey := sha256.Sum256([]byte(key))
	hash, err := highwayhash.New64(hashKey[:])
	if err != nil {
		return nil, err
	}
	order := binary.LittleEndian
	for offset := 0; offset+recordHeader <= len(block); {
		record := block[offset:]
		length := int(order.Uint32(record) &^ hasHeaders)
		subjectEnd := recordHeader + int(order.Uint16(record[subjectLengthAt:]))
		bodyAt := subjectEnd
		if order.Uint32(record)&hasHeaders != 0 {
			bodyAt += 4 // the headers' length, which the checksum leaves out
		}
		checksumAt := length - hash.Size()
		if checksumAt < bodyAt || length > len(record) {
			break
		}
		hash.Reset()
		hash.Write(record[sequenceAt:subjectLengthAt])
		hash.Write(record[recordHeader:subjectEnd])
		hash.Write(record[bodyAt:checksumAt])
		records = append(records, blockRecord{
			offset:   offset,
			sequence: order.Uint64(record[sequenceAt:]),
			whole:    bytes.Equal(hash.Sum(nil), record[checksumAt:length]),
		})
		offset += length
	}
	return records, nil
}

func overwrite(path string, at int, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, int64(at))
	return errors.Join(err, file.Close())
}
