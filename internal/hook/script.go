package hook

import (
	"bytes"
	"context"
	"errors"
	"log"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	// pipeGrace is how long a script's background children may hold its output open after it exits.
	pipeGrace    = 100 * time.Millisecond
	maxLineBytes = 8192
)

type script struct {
	name string
	run  func(ctx context.Context, out *log.Logger) error
}

func commandScript(command []string) script {
	return script{filepath.Base(command[0]), func(ctx context.Context, out *log.Logger) error {
		_, err := execute(ctx, out, nil, command...)
		return err
	}}
}

// execute logs a program's output as it comes, and returns the start of its stdout.
func execute(ctx context.Context, out *log.Logger, env []string, command ...string) (string, error) {
	stdout := &output{log: out}
	stderr := &output{log: out}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = env
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	cmd.WaitDelay = pipeGrace
	cancelWithChildren(cmd)
	err := cmd.Run()
	stdout.flush()
	stderr.flush()
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	}
	return string(stdout.head), err
}

// output logs whole lines, so that scripts which run at once stay readable.
type output struct {
	log  *log.Logger
	line []byte
	// head keeps one byte more than an answer may have, to show that it was too long.
	head []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.head = append(o.head, p[:min(len(p), maxAnswerBytes+1-len(o.head))]...)
	for part := range bytes.Lines(p) {
		o.line = append(o.line, part...)
		if part[len(part)-1] == '\n' || len(o.line) >= maxLineBytes {
			o.flush()
		}
	}
	return len(p), nil
}

func (o *output) flush() {
	if len(o.line) > 0 {
		o.log.Printf("%s", o.line)
		o.line = o.line[:0]
	}
}
