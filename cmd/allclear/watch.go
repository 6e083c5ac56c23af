package main

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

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
		Use:               "watch [TARGET]",
		Short:             "Print each drain's outcome as it comes",
		Example:           `  allclear watch node/NAME --cluster default --state complete --durable power-off`,
		ValidArgsFunction: a.completeTargets(),
		Args:              cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && target != "" {
				return wire.Usagef("give the target once")
			}
			if len(args) > 0 {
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

// outcomeFilter picks outcomes. Each field that is set must match.
type outcomeFilter struct {
	states                   []string
	kind                     events.Kind
	name, cluster, namespace string
}

func (f outcomeFilter) matches(v events.Verdict) bool {
	state := len(f.states) == 0 || slices.Contains(f.states, string(v.State))
	kind := f.kind == "" || v.Target.Kind == f.kind
	name := f.name == "" || v.Target.Name == f.name || v.Target.Alias == f.name
	namespace := f.namespace == "" || v.Target.Namespace == f.namespace
	cluster := f.cluster == "" || v.Cluster == f.cluster
	target := kind && name && namespace
	return state && cluster && target
}

func (a *app) outcomeFilter(states []string, target string) (outcomeFilter, error) {
	for _, state := range states {
		if !slices.Contains([]events.State{events.Complete, events.TimedOut, events.Cancelled, events.Failed}, events.State(state)) {
			return outcomeFilter{}, wire.Usagef("--state %q: use complete, timed_out, cancelled or failed", state)
		}
	}
	filter := outcomeFilter{states: states, name: target, namespace: *a.kube.Namespace}
	if a.clusterGiven {
		filter.cluster = a.cluster
	}
	if text, name, hasKind := strings.Cut(target, "/"); hasKind {
		filter.name = name
		filter.kind, _ = events.ParseKind(text)
		if filter.kind == "" {
			return outcomeFilter{}, wire.Usagef("%q is no kind of target", text)
		}
	}
	return filter, nil
}

func (a *app) watch(ctx context.Context, durable string, wanted outcomeFilter) error {
	s, err := a.connect(ctx, observing)
	if err != nil {
		return err
	}
	ready := func() { render.Linef(a.stderr, "watching for outcomes; Ctrl-C ends it") }
	return remote.WatchOutcomes(ctx, s.conn, durable, ready, func(body []byte) error {
		var verdict events.Verdict
		err := json.Unmarshal(body, &verdict)
		if err != nil || !verdict.State.Ended() || !wanted.matches(verdict) {
			return nil
		}
		return a.printOutcome(verdict)
	})
}

// printOutcome reports a write that fails, so that the outcome does not count as seen.
func (a *app) printOutcome(v events.Verdict) error {
	if a.output == formatJSON {
		return render.JSON(a.stdout, v)
	}
	_, err := fmt.Fprintln(a.stdout, render.Outcome(v))
	return err
}
