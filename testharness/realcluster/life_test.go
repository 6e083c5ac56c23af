//go:build realcluster

package realcluster

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// lifeScript is the ground truth of these tests. It writes $LIFE.alive until the moment it exits.
// After SIGTERM it waits for $LIFE.released if it is held, and then lives a further two seconds,
// so that a verdict which ran ahead of it shows in the file's time.
// A beat leaves the shell's stdout alone, since allclear-hook may be opening that.
func lifeScript(folder string, held bool) string {
	return fmt.Sprintf(`f=%s/$LIFE
beat() { true 3>"$f.alive"; sleep 0.1; }
trap 'echo >"$f.asked"' TERM
until [ -e "$f.asked" ]; do beat; done
while %t && [ ! -e "$f.released" ]; do beat; done
for _ in $(seq 20); do beat; done
echo >"$f.alive"`, folder, held)
}

// life is one process that runs lifeScript, named NODE_UID_CONTAINER.
type life string

// livesOn finds every such process that ever ran on a node.
func livesOn(t *testing.T, node string) []life {
	t.Helper()
	files, err := filepath.Glob(rigPath("host", node+"_*.alive"))
	must(t, err)
	var lives []life
	for _, file := range files {
		lives = append(lives, life(strings.TrimSuffix(filepath.Base(file), ".alive")))
	}
	return lives
}

// livingProcesses asks the kernel, which lists the containers' processes in this PID namespace too.
func livingProcesses() []life {
	var lives []life
	files, _ := filepath.Glob("/proc/[0-9]*/environ") // The pattern is valid.
	for _, file := range files {
		environment, _ := os.ReadFile(file) // A process may exit meanwhile.
		for variable := range bytes.SplitSeq(environment, []byte{0}) {
			if name, ok := bytes.CutPrefix(variable, []byte("LIFE=")); ok {
				lives = append(lives, life(name))
			}
		}
	}
	return lives
}

func (l life) file(suffix string) string { return rigPath("host", string(l)+"."+suffix) }

func (l life) wrote(suffix string) bool {
	_, err := os.Stat(l.file(suffix))
	return err == nil
}

func (l life) started() bool { return l.wrote("alive") }
func (l life) asked() bool   { return l.wrote("asked") }
func (l life) running() bool { return slices.Contains(livingProcesses(), l) }
func (l life) gone() bool    { return !l.running() }

// release lets a held process finish.
func (l life) release(t *testing.T) {
	t.Helper()
	must(t, os.WriteFile(l.file("released"), nil, 0o644))
}

func (l life) lastSign(t *testing.T) time.Time {
	t.Helper()
	info, err := os.Stat(l.file("alive"))
	must(t, err)
	return info.ModTime()
}

// endedBefore requires that the process is gone, and gave no sign of life after that moment.
func (l life) endedBefore(t *testing.T, moment time.Time) {
	t.Helper()
	if l.running() {
		t.Errorf("early all-clear: %s still runs", l)
	} else if last := l.lastSign(t); last.After(moment) {
		t.Errorf("early all-clear: %s lived %s longer", l, last.Sub(moment))
	}
}
