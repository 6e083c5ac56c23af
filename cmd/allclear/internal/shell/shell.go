// Package shell runs users' hooks, so that ending one ends all that it has started.
package shell

import (
	"context"
	"io"
	"os"
)

// Run runs a command with more variables. What a command that ends by itself leaves running is left alone.
func Run(ctx context.Context, command string, variables []string, output io.Writer) error {
	cmd, done, err := prepare(ctx, command)
	if err != nil {
		return err
	}
	defer done()
	cmd.Env = append(os.Environ(), variables...)
	cmd.Stdout = output
	cmd.Stderr = output
	return cmd.Run()
}
