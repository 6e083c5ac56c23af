package hook

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/allclear-io/allclear/events"
)

const maxStampBytes = 1 << 20

// stamp is what one run of the hook tells its peers.
type stamp struct {
	// Run differs for every run, which tells a new stamp from an old one without trusting a clock.
	Run     string    `json:"run"`
	Arrived time.Time `json:"arrived"`
	Peers   []string  `json:"peers"`
	// Outcome is empty until the scripts have ended.
	Outcome events.ScriptOutcome `json:"outcome,omitempty"`
	// alive is set while the run that wrote the stamp holds its lock.
	alive bool
}

// ownStamp is a locked file that only grows, a stamp a line, so that a reader never sees half a change.
type ownStamp struct {
	stamp
	file *os.File
	// replaced is the stamp that had this name before, if any. Peers can no longer see it.
	replaced *os.File
}

// publish locks the file before it gets its name, so a live run is never seen as dead.
func publish(dir, name string, peers []string) (*ownStamp, error) {
	file, err := os.CreateTemp(filepath.Join(dir, stampFolder), ".arriving-")
	if err != nil {
		return nil, err
	}
	own := &ownStamp{stamp: stamp{Run: rand.Text(), Arrived: time.Now().UTC(), Peers: peers}, file: file}
	path := filepath.Join(dir, stampFolder, name)
	err = errors.Join(lock(file), file.Chmod(0o644), own.write(""))
	if err == nil {
		own.replaced, _ = os.Open(path) // A first run replaces nothing.
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		own.close()
		os.Remove(file.Name())
		return nil, err
	}
	return own, nil
}

func (o *ownStamp) close() {
	o.file.Close()
	if o.replaced != nil {
		o.replaced.Close()
	}
}

// awaitReplaced waits out the scripts of an earlier run under this name, for which this stamp now speaks.
func (o *ownStamp) awaitReplaced(ctx context.Context) {
	for o.replaced != nil && readStampFile(o.replaced).state() == peerRunning {
		if sleep(ctx, pollInterval) != nil {
			return
		}
	}
}

func (o *ownStamp) write(outcome events.ScriptOutcome) error {
	o.Outcome = outcome
	return json.NewEncoder(o.file).Encode(o.stamp)
}

// readStamp returns the zero stamp for a peer that has left none.
func readStamp(dir, name string) stamp {
	file, err := os.Open(filepath.Join(dir, stampFolder, name))
	if err != nil {
		return stamp{}
	}
	defer file.Close()
	return readStampFile(file)
}

func readStampFile(file *os.File) stamp {
	// The lock comes first: once it is free the text is final, so a clean exit cannot look like a death.
	alive := locked(file)
	text, _ := io.ReadAll(io.NewSectionReader(file, 0, maxStampBytes)) // Whole lines count, however the read ends.
	var last stamp
	for line := range bytes.Lines(text) {
		var next stamp
		if json.Unmarshal(line, &next) == nil {
			last = next
		}
	}
	last.alive = alive
	return last
}
