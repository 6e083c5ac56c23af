package embedded

import (
	"bytes"
	"cmp"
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
// bit there has it take all of the machine's memory. This file knows just enough of a block to prevent that.
const (
	recordHeader = 22 // the length (4), the sequence (8), the time (8) and the subject's length (2)
	hasHeaders   = 1 << 31
	// sequenceFlags mark a record as erased, or as a tombstone.
	sequenceFlags = 3 << 62
	// harmlessJump costs NATS a few megabytes.
	harmlessJump = 1 << 20
)

// Defuse makes the older blocks safe to read, in a folder that was opened without ReadsAll.
func (f *Folder) Defuse() error { return defuseBlocks(f.path, 0) }

// defuseBlocks looks at so many of each stream's newest blocks, or with zero at all.
func defuseBlocks(path string, newest int) error {
	number := func(block string) int {
		n, _ := strconv.Atoi(strings.TrimSuffix(filepath.Base(block), ".blk"))
		return n
	}
	root := os.DirFS(path)
	streams, err := fs.Glob(root, server.JetStreamStoreDir+"/*/streams/*")
	for _, stream := range streams {
		blocks, _ := fs.Glob(root, stream+"/msgs/*.blk") // no stream's name is a pattern
		slices.SortFunc(blocks, func(a, b string) int { return number(b) - number(a) })
		for _, block := range blocks[:min(len(blocks), cmp.Or(newest, len(blocks)))] {
			err = errors.Join(err, defuse(filepath.Join(path, block), fmt.Sprintf("%s-%d", filepath.Base(stream), number(block))))
		}
	}
	return err
}

// defuse gives a damaged record whose sequence is far off that of a whole one nearby. It stays damaged.
func defuse(path, key string) error {
	block, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a running server has emptied it
	} else if err != nil {
		return err
	}
	hashKey := sha256.Sum256([]byte(key))
	order := binary.LittleEndian
	hash, err := highwayhash.New64(hashKey[:])
	var damaged []int
	var near uint64
	for at := 0; err == nil && at+recordHeader <= len(block); {
		length := int(order.Uint32(block[at:]) &^ hasHeaders)
		subject := int(order.Uint16(block[at+20:]))
		body := recordHeader + subject
		if order.Uint32(block[at:])&hasHeaders != 0 {
			body += 4
		}
		if length < body+hash.Size() || at+length > len(block) {
			break // NATS stops here too
		}
		record := block[at : at+length]
		hash.Reset()
		for _, part := range [][]byte{record[4:20], record[recordHeader : recordHeader+subject], record[body : length-hash.Size()]} {
			hash.Write(part)
		}
		if sequence := order.Uint64(record[4:]); !bytes.Equal(hash.Sum(nil), record[length-hash.Size():]) {
			damaged = append(damaged, at)
		} else if near == 0 && sequence&sequenceFlags == 0 {
			near = sequence
		}
		at += length
	}
	for _, at := range damaged {
		if sequence := order.Uint64(block[at+4:]) &^ sequenceFlags; sequence > near+harmlessJump {
			err = errors.Join(err, overwrite(path, at+4, order.AppendUint64(nil, near)))
		}
	}
	return err
}

func overwrite(path string, at int, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, int64(at))
	return errors.Join(err, file.Close())
}
