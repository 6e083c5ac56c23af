package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/projectors"
)

func (a *app) historyCommand() *cobra.Command {
	var naming targetFlags
	cmd := &cobra.Command{
		Use:               "history ID|TARGET",
		Short:             "Show a drain's timeline, with the time per step and per blocker",
		Example:           "  allclear history node/NAME -o jsonl > drain.jsonl",
		Annotations:       map[string]string{extraFormats: string(formatJSONL)},
		ValidArgsFunction: completeKinds,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, id, err := a.locate(cmd.Context(), args, &naming, observing)
			if err != nil {
				return err
			}
			j, err := s.load(cmd.Context(), id)
			if err != nil {
				return err
			}
			return a.showHistory(j.Log, time.Now())
		},
	}
	naming.register(cmd.Flags())
	return cmd
}

func (a *app) showHistory(log []events.Event, now time.Time) error {
	if a.output == formatJSONL {
		return events.WriteLog(a.stdout, log)
	}
	timeline, err := projectors.NewTimeline(log, now)
	if err != nil {
		return err
	}
	if a.output == formatJSON {
		return render.JSON(a.stdout, timeline)
	}
	render.Timeline(a.stdout, timeline, now)
	return nil
}
