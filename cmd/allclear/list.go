package main

import (
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/render"
)

func (a *app) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List drains, newest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.connect(cmd.Context(), observing)
			if err != nil {
				return err
			}
			verdicts, err := s.store.Statuses(cmd.Context())
			if err != nil {
				return err
			}
			slices.SortFunc(verdicts, func(a, b events.Verdict) int { return b.StartedAt.Compare(a.StartedAt) })
			if a.output == formatJSON {
				return render.JSON(a.stdout, append([]events.Verdict{}, verdicts...))
			}
			rows := [][]string{{"ID", "CLUSTER", "TARGET", "STATE", "EVIDENCE", "TOOK", "KILLED", "BY"}}
			for _, v := range verdicts {
				rows = append(rows, []string{v.ID, v.Cluster, render.Target(v.Target), string(v.State), string(v.Evidence),
					render.Duration(render.Elapsed(v, time.Now())), strconv.Itoa(v.Counts.Killed), v.By})
			}
			render.Table(a.stdout, rows)
			return nil
		},
	}
}
