//go:build realcluster

package realcluster

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// process is a command in the background. Its output may be read once it has exited.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	done           chan struct{}
}

// spawn starts a command that ends with the test at the latest, and shows its output on failure.
func spawn(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // The exit code is read from ProcessState.
		close(p.done)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It has usually exited.
		<-p.done
		if t.Failed() {
			t.Logf("%s: %s\n%s%s", p, cmd.ProcessState, &p.stderr, &p.stdout)
		}
	})
	return p
}

func (p *process) String() string {
	return filepath.Base(p.cmd.Path) + " " + strings.Join(p.cmd.Args[1:], " ")
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// exits waits for the command to end, and requires that exit code.
func (p *process) exits(t *testing.T, code int) *process {
	t.Helper()
	await(t, "the end of "+p.String(), p.exited)
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		t.Fatalf("%s exited %d, want %d", p, got, code)
	}
	return p
}

func (p *process) signal(t *testing.T, signal os.Signal) {
	t.Helper()
	must(t, p.cmd.Process.Signal(signal))
}
