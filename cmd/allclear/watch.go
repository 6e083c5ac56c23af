package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/text/render"
)

var durableName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (a *app) watchCommand() *cobra.Command {
	var states []string
	var target, durable string
	cmd := &cobra.Command{
		Use:     "watch [TARGET]",
		Short:   "Print each drain's outcome as it comes",
		Example: `  allclear watch --state complete --durable power -o json | jq -r --unbuffered .target.name`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && target != "" {
				return wire.Usagef("give the target once")
			} else if len(args) > 0 {
				target = args[0]
			}
			wanted, err := a.outcomeFilter(states, target)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("durable") && !durableName.MatchString(durable) {
				return wire.Usagef("--durable %q: use 1 to 64 letters, digits, - and _", durable)
			}
			return a.watch(cmd.Context(), durable, wanted)
		},
	}
	cmd.Flags().StringSliceVar(&states, "state", nil, "only these outcomes: complete, timed_out, cancelled, failed")
	cmd.Flags().StringVar(&target, "target", "", "only KIND/NAME, or a name of any kind")
	cmd.Flags().StringVar(&durable, "durable", "", "keep a position under this name: it starts from now, and afterwards misses nothing")
	return cmd
}

func (a *app) outcomeFilter(states []string, target string) (func(events.Verdict) bool, error) {
	for _, state := range states {
		if !slices.Contains([]events.State{events.Complete, events.TimedOut, events.Cancelled, events.Failed}, events.State(state)) {
			return nil, wire.Usagef("--state %q: use complete, timed_out, cancelled or failed", state)
		}
	}
	var kind events.Kind
	if text, name, found := strings.Cut(target, "/"); found {
		kind, _ = events.ParseKind(text)
		if kind == "" {
			return nil, wire.Usagef("%q is no kind of target", text)
		}
		target = name
	}
	return func(v events.Verdict) bool {
		return (len(states) == 0 || slices.Contains(states, string(v.State))) && (kind == "" || v.Target.Kind == kind) &&
			(target == "" || v.Target.Name == target || v.Target.Alias == target) &&
			(!a.clusterGiven || v.Cluster == a.cluster) && (*a.kube.Namespace == "" || v.Target.Namespace == *a.kube.Namespace)
	}, nil
}

func (a *app) watch(ctx context.Context, durable string, wanted func(events.Verdict) bool) error {
	s, err := a.connect(ctx, observing)
	if err != nil {
		return err
	}
	return remote.WatchOutcomes(ctx, s.conn, durable, func() { render.Linef(a.stderr, "watching for outcomes; Ctrl-C ends it") }, func(body []byte) error {
		var verdict events.Verdict
		if json.Unmarshal(body, &verdict) != nil || !verdict.State.Ended() || !wanted(verdict) {
			return nil
		} else if a.output == formatJSON {
			return render.JSON(a.stdout, verdict)
		}
		_, err := fmt.Fprintln(a.stdout, render.Plain(strings.Join([]string{verdict.EndedAt.Local().Format(time.DateTime), render.Target(verdict.Target),
			string(verdict.State), "(" + cmp.Or(string(verdict.Evidence), verdict.Reason) + ")", "drain", verdict.ID}, " ")))
		return err
	})
}
