// Command allclear-hook runs a container's drain scripts, and holds it until its siblings' have finished.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/allclear-io/allclear/internal/hook"
)

const usage = `Usage:
  allclear-hook install DIR     put this program in a shared volume, and mark it
  DIR/allclear-hook prestop --name A --peers A,B [FLAGS] [-- COMMAND]
                                run this container's drain scripts, then wait for its peers
  DIR/allclear-hook status      show who is running, done, failed or absent

Flags of prestop:
  --name NAME             this container's name
  --peers A,B             every container that runs the hook, this one included
  --jobs-dir DIR          where BOSH jobs are (default /var/vcap/jobs)
  --job JOB               run only this job's bin/drain (default every job's)
  --timeout D             cut off this container's scripts after D (default never)
  --arrival D             give up on a peer that has not begun within D (default 5s)
  --termination-log FILE  the container's terminationMessagePath (default /dev/termination-log)
`

var errUsage = errors.New("see allclear-hook --help")

func main() {
	err := run(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
	case err != nil:
		fmt.Fprintln(os.Stderr, "allclear-hook:", err)
		if errors.Is(err, errUsage) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func run(args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	switch {
	case len(args) > 0 && args[0] == "prestop":
		return prestop(filepath.Dir(self), args[1:])
	case slices.Contains(args, "--help") || slices.Contains(args, "-h") || slices.Equal(args, []string{"help"}):
		return flag.ErrHelp
	case len(args) == 2 && args[0] == "install":
		return hook.Install(self, args[1])
	case slices.Equal(args, []string{"status"}):
		return hook.Status(os.Stdout, filepath.Dir(self))
	}
	return fmt.Errorf("expected install DIR, prestop or status; %w", errUsage)
}
