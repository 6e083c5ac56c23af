package shell

import (
	"context"
	"os/exec"
	"strconv"
)

func prepare(ctx context.Context, command string) (cmd *exec.Cmd, done func(), _ error) {
	cmd = exec.CommandContext(ctx, "cmd", "/C", command)
	cmd.Cancel = func() error { return exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(cmd.Process.Pid)).Run() }
	return cmd, func() {}, nil
}
