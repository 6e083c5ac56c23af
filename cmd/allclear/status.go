package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) statusCommand() *cobra.Command {
	var naming targetFlags
	cmd := &cobra.Command{
		Use:     "status ID|TARGET",
		Short:   "Show the latest verdict, with its age and blockers",
		Example: `  allclear status node/NAME`,
		Long: `Show the latest verdict, with its age and blockers. The exit code is the verdict's, and 6 while it is open.

A verdict speaks for the time at which it was reached. Only drain and wait speak for now.`,
		ValidArgsFunction: a.completeDrains(),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, id, err := a.locate(cmd.Context(), args, &naming, observing)
			if err != nil {
				return err
			}
			j, err := s.load(cmd.Context(), id)
			if err != nil {
				return err
			}
			verdict := j.Drain.Verdict()
			verdict.Owed = append(verdict.Owed, journal.DueBefore(cmd.Context(), s.store, j.Drain.Opened())...)
			return a.showVerdict(verdict, time.Now())
		},
	}
	naming.register(cmd.Flags())
	return cmd
}

// showVerdict prints a verdict from the record, and returns its exit code.
func (a *app) showVerdict(verdict events.Verdict, now time.Time) error {
	if a.output == formatJSON {
		if err := render.JSON(a.stdout, verdict); err != nil {
			return err
		}
		return exitFor(verdict.State)
	}
	render.Linef(a.stdout, "drain %s, as of %s (%s ago)", verdict.ID,
		verdict.UpdatedAt.Format(time.RFC3339), render.Duration(max(time.Since(verdict.UpdatedAt), 0)))
	render.Verdict(a.stdout, verdict, now)
	return exitFor(verdict.State)
}
