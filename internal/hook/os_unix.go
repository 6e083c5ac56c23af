//go:build unix

package hook

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// lock lasts until the file is closed, which the kernel does however the process ends.
func lock(file *os.File) error { return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }

// locked probes with a shared lock, so that two observers do not mistake each other for the owner.
func locked(file *os.File) bool {
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// cancelWithChildren makes a cut-off end whatever the script started as well.
func cancelWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
