//go:build linux || darwin

package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rs/zerolog"
)

// ownProcess returns a folder in a child, where fill harms no other test. In the parent it runs that child, and returns none.
func ownProcess(t *testing.T) (path string, inChild bool) {
	if path := os.Getenv(childFolder); path != "" {
		return path, true
	}
	t.Parallel()
	if output, err := child(t, t.TempDir()).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return "", false
}

// fill stands in for a full disk, and needs no rights: no file of this process can grow past a few KiB.
func fill(t *testing.T) (free func()) {
	var before syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: probeBytes / 2, Max: before.Max}))
	free = func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before)) }
	t.Cleanup(free)
	return free
}

func TestOnAFullDiskOnlyPruningTakesTheReserve(t *testing.T) {
	path, inChild := ownProcess(t)
	if !inChild {
		return
	}
	reserve := filepath.Join(path, reserveFile)
	_, err := OpenToFree(path, zerolog.Nop())
	must(t, err)
	free := fill(t)
	if _, err := Open(path, zerolog.Nop()); !errors.Is(err, errUnwritable) || !errors.Is(err, syscall.EFBIG) {
		t.Fatalf("got %v", err)
	}
	if info, err := os.Stat(reserve); err != nil || info.Size() != reserveBytes {
		t.Fatalf("the reserve is %v, %v", info, err)
	}

	_, _ = OpenToFree(path, zerolog.Nop()) // under this limit, the room that it frees does not help
	keepReserve(path)
	if _, err := os.Stat(reserve); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a full disk has a reserve: %v", err)
	}
	free()
	_, err = Open(path, zerolog.Nop())
	must(t, err)
	_, err = os.Stat(reserve)
	must(t, err)
}

func TestAFullFolderIsReadThroughItsOwnerOrFromACopy(t *testing.T) {
	path, inChild := ownProcess(t)
	if !inChild {
		return
	}
	scratch := t.TempDir()
	owner := stored(t, path, "a")
	fill(t)
	read := func() (from string) {
		folder, err := OpenToRead(path, scratch, zerolog.Nop())
		must(t, err)
		reader := connect(t, folder)
		defer reader.leave()
		reader.expect("a")
		return folder.Path()
	}
	if from := read(); from != path {
		t.Fatalf("a folder that is served was read from %s", from)
	}
	owner.leave()
	if from := read(); filepath.Dir(from) != scratch {
		t.Fatalf("a full folder was read from %s", from)
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Fatalf("the copy is left: %v, %v", left, err)
	}
}

func TestAServerThatFailedToWriteSaysSoAndRecovers(t *testing.T) {
	path, inChild := ownProcess(t)
	if !inChild {
		return
	}
	owner := stored(t, path, "a")
	must(t, owner.WriteFault())
	free := fill(t)
	if err := owner.write(strings.Repeat("x", probeBytes)); err == nil {
		t.Fatal("a full disk took a write")
	}
	await(t, "the fault to be named", func() error {
		if owner.WriteFault() == nil {
			return errors.New("there is none")
		}
		return nil
	})

	free()
	await(t, "the restart", owner.WriteFault)
	await(t, "a write", func() error { return owner.write("b") })
	owner.expect("a", "b")
}
