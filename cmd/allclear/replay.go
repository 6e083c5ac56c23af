package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/text/input"
)

func (a *app) replayCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "replay FILE",
		Short:   "Decide again from an exported log, with no cluster",
		Example: `  allclear replay drain.jsonl`,
		Long: `Decide again from a log exported by history -o jsonl, or from standard input with -.
The exit code is the verdict's, 6 if the drain is still open, and 1 if the recorded decisions disagree.`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			name := args[0]
			file, err := input.Open(name)
			if err != nil {
				return err
			}
			defer file.Close()
			if name == input.Standard {
				name = "standard input"
			}
			verdict, err := fsm.ReplaySeq(events.ScanLog(file))
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return a.showVerdict(verdict, verdict.UpdatedAt)
		},
	}
}
