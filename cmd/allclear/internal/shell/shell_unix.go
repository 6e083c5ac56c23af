//go:build unix

package shell

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

func prepare(ctx context.Context, command string) (cmd *exec.Cmd, done func(), _ error) {
	cmd = exec.CommandContext(ctx, "/bin/sh", "-c", command)
	// In a process group of its own, a hook could not ask for a password.
	if terminal, err := os.Open("/dev/tty"); err == nil {
		cmd.Cancel = func() error { return killTree(cmd.Process.Pid) }
		return cmd, func() {}, terminal.Close()
	}
	// The guard leads the hook's group, and ends it if this process dies, even by kill -9.
	guard := exec.Command("/bin/sh", "-c", "read -r _ || kill -s KILL 0")
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	release, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.Process.Pid}
	cmd.Cancel = func() error {
		_ = killTree(cmd.Process.Pid) // which finds those that have left the group
		return syscall.Kill(-guard.Process.Pid, syscall.SIGKILL)
	}
	return cmd, func() {
		_, _ = fmt.Fprintln(release) // these fail only if the guard was killed with its group
		_ = guard.Wait()
	}, nil
}

// killTree finds children only on Linux. Each process is stopped first, so that it starts no more.
func killTree(pid int) error {
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(field); err == nil {
				_ = killTree(child) // it may have ended
			}
		}
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}
