// Package hook runs a container's drain scripts, and holds it until its siblings' have finished.
package hook

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	binaryName = "allclear-hook"
	// stampFolder is also the mark: only Install makes it, so no hook meets its peers in a stray folder.
	stampFolder = "allclear-barrier"
)

// Install copies the binary into dir and marks it. Repeating it disturbs no hook that runs.
func Install(binary, dir string) error {
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	stamps := filepath.Join(dir, stampFolder)
	if err := os.MkdirAll(stamps, 0o755); err != nil {
		return err
	}
	// The pod's containers may each run as a different user.
	if err := os.Chmod(stamps, 0o777); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".install-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(program)
	if err := errors.Join(err, file.Chmod(0o755), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(dir, binaryName))
}

func checkMarked(dir string) error {
	if info, err := os.Stat(filepath.Join(dir, stampFolder)); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not marked: run the copy that `allclear-hook install` put in a shared volume", dir)
	}
	return nil
}

// checkShared finds a folder that no volume covers. Without a mount table it takes the folder for shared.
func checkShared(proc, dir string) error {
	table, err := os.ReadFile(filepath.Join(proc, "self", "mountinfo"))
	if err != nil {
		return nil
	}
	const mountPoint = 4
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > mountPoint && strings.HasPrefix(dir+"/", unescape.Replace(fields[mountPoint])+"/") {
			return nil
		}
	}
	return fmt.Errorf("%s is not shared: it is in this container's own file system, not in a volume", dir)
}
