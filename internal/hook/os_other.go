//go:build !unix

package hook

import (
	"errors"
	"os"
	"os/exec"
)

func lock(*os.File) error { return errors.ErrUnsupported }

func locked(*os.File) bool { return false }

func cancelWithChildren(*exec.Cmd) {}
