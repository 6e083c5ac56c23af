package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/internal/text/when"
	"github.com/allclear-io/allclear/projectors"
)

func (a *app) historyCommand() *cobra.Command {
	var naming targetFlags
	var at string
	cmd := &cobra.Command{
		Use:               "history ID|TARGET",
		Short:             "Show a drain's timeline, with the time per step and per blocker",
		Example:           "  allclear history node/NAME -o jsonl > drain.jsonl",
		Annotations:       map[string]string{extraFormats: string(formatJSONL)},
		ValidArgsFunction: a.completeDrains(),
		RunE: func(cmd *cobra.Command, args []string) error {
			moment, err := parseAt(at)
			if err != nil {
				return err
			}
			s, id, err := a.locate(cmd.Context(), args, &naming, observing)
			if err != nil {
				return err
			}
			j, err := s.load(cmd.Context(), id)
			if err != nil {
				return err
			}
			if at != "" {
				return a.showAsOf(j.Log, moment)
			}
			return a.showHistory(j.Log, time.Now())
		},
	}
	naming.register(cmd.Flags())
	cmd.Flags().StringVar(&at, "at", "", "show the verdict as it stood at this time: 10m (ago), a local date and time, or RFC 3339")
	return cmd
}

// parseAt returns the zero time if none is given.
func parseAt(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	first, last, err := when.Time(text, time.Now())
	if err != nil {
		return time.Time{}, wire.Usagef("--at: %v", err)
	}
	if !last.Equal(first) {
		return time.Time{}, wire.Usagef("--at %s is ambiguous: give the time of day too", text)
	}
	return first, nil
}

func (a *app) showAsOf(log []events.Event, moment time.Time) error {
	later := slices.IndexFunc(log, func(e events.Event) bool { return e.At.After(moment) })
	if later == 0 {
		return fmt.Errorf("drain %s began only at %s; allclear list --until finds earlier ones", log[0].Opened.ID, log[0].At.Format(time.RFC3339Nano))
	}
	if later > 0 {
		log = log[:later]
	}
	if a.output == formatJSONL {
		return events.WriteLog(a.stdout, log)
	}
	drain, err := fsm.Fold(log)
	if err != nil {
		return err
	}
	if a.output == formatJSON {
		return render.JSON(a.stdout, drain.Verdict())
	}
	render.Verdict(a.stdout, drain.Verdict(), moment)
	return nil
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
