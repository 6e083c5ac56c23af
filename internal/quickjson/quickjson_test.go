package quickjson_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/quickjson"
)

func recordedLines(t testing.TB) (lines [][]byte) {
	files, _ := filepath.Glob("../../testharness/recordings/*.jsonl")
	for _, file := range files {
		log, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		lines = slices.AppendSeq(lines, bytes.Lines(log))
	}
	if len(lines) == 0 {
		t.Fatal("no recordings")
	}
	return lines
}

func agree(t *testing.T, line []byte) {
	var want events.Event
	wantErr := json.Unmarshal(line, &want)
	if got, err := quickjson.Decode[events.Event](line); (err == nil) != (wantErr == nil) || !reflect.DeepEqual(got, want) {
		t.Fatalf("%q\ngot  %+v, %v\nwant %+v, %v", line, got, err, want, wantErr)
	}
}

// A record that one release takes and another sets aside would fork a drain's history.
func TestDamagedLinesReadAsWithTheStandardLibrary(t *testing.T) {
	lines, random := recordedLines(t), rand.New(rand.NewPCG(1, 2))
	splices := []string{"null", `"n":7,`, `"workload":{},`, `"holds":[{}],`, `\u0041`, `\ud800`, "1e2", "-0", "99999999999999999999", "\xff", " ", "[]", ",", `"`, "\\", ".5"}
	for range 100_000 {
		line := slices.Clone(lines[random.IntN(len(lines))])
		switch at := random.IntN(len(line)); random.IntN(4) {
		case 0:
			line[at] ^= 1 << random.IntN(8)
		case 1:
			line = slices.Delete(line, at, min(at+random.IntN(12), len(line)))
		case 2:
			line = slices.Insert(line, at, []byte(splices[random.IntN(len(splices))])...)
		default:
			line[at] = byte(random.IntN(256))
		}
		agree(t, line)
	}
}

func FuzzDecode(f *testing.F) {
	for line := range slices.Chunk(recordedLines(f), 20) {
		f.Add(line[len(line)-1])
	}
	f.Fuzz(agree)
}
