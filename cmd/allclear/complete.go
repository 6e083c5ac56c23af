package main

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/text/render"
)

const (
	// completionPatience keeps a cluster that is away from hanging the shell.
	completionPatience = 3 * time.Second
	completionCount    = 50
)

// A source of completions gives none where it fails, since a shell can show no error.
type source func(ctx context.Context, typed string) []cobra.Completion

func completeFrom(sources ...source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
		defer cancel()
		var offered []cobra.Completion
		for _, from := range sources {
			offered = append(offered, from(ctx, typed)...)
		}
		offered = slices.DeleteFunc(offered, func(one cobra.Completion) bool { return !strings.HasPrefix(one, typed) })
		directive := cobra.ShellCompDirectiveNoFileComp
		if slices.ContainsFunc(offered, func(one cobra.Completion) bool { return strings.HasSuffix(one, "/") }) {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		return offered, directive
	}
}

func kindNames(_ context.Context, typed string) (kinds []cobra.Completion) {
	if strings.Contains(typed, "/") {
		return nil
	}
	for _, kind := range []events.Kind{
		events.KindNode, events.KindPod, events.KindDeployment, events.KindStatefulSet,
		events.KindReplicationController, events.KindNomadNode, events.KindNomadJob,
	} {
		kinds = append(kinds, string(kind)+"/")
	}
	return kinds
}

// nodeNames takes a bare name for a Kubernetes node's, as a command does.
func (a *app) nodeNames(ctx context.Context, typed string) (names []cobra.Completion) {
	kind := events.KindNode
	prefix := typed[:strings.Index(typed, "/")+1]
	if prefix != "" {
		kind, _ = events.ParseKind(strings.TrimSuffix(prefix, "/"))
	}
	if !kind.IsMachine() {
		return nil
	}
	service, err := a.predictor(ctx)
	if err != nil {
		return nil
	}
	machines, _ := service.Machines(ctx, wire.Request{Target: events.Target{Kind: kind}})
	for _, machine := range machines {
		names = append(names, prefix+cmp.Or(machine.Target.Alias, machine.Target.Name))
	}
	return names
}

// connectIfStored returns nil where there is no store, so that a key press makes none.
func (a *app) connectIfStored(ctx context.Context) *session {
	folder, _ := a.dataFolder()
	if _, err := os.Stat(folder); err != nil && a.server == "" {
		return nil
	}
	s, err := a.connect(ctx, observing)
	if err != nil {
		return nil
	}
	return s
}

func (a *app) drainIDs(ctx context.Context, typed string) (ids []cobra.Completion) {
	if strings.Contains(typed, "/") {
		return nil
	}
	s := a.connectIfStored(ctx)
	if s == nil {
		return nil
	}
	found, _, _ := a.findDrains(ctx, s, wire.Query{Limit: completionCount}, nil)
	verdicts, _ := project.Status{Store: s.store}.Verdicts(ctx, found)
	for _, v := range verdicts {
		ids = append(ids, cobra.CompletionWithDesc(v.ID, render.Plain(render.Target(v.Target)+" "+string(v.State))))
	}
	return ids
}

func (a *app) rollIDs(ctx context.Context, _ string) (ids []cobra.Completion) {
	s := a.connectIfStored(ctx)
	if s == nil {
		return nil
	}
	statuses, _, _ := a.rolls(s).List(ctx, "", completionCount)
	for _, status := range statuses {
		ids = append(ids, cobra.CompletionWithDesc(status.ID, string(status.State)))
		if status.Name != "" {
			ids = append(ids, cobra.CompletionWithDesc(render.Plain(status.Name), string(status.State)))
		}
	}
	return ids
}

func (a *app) completeTargets() cobra.CompletionFunc { return completeFrom(kindNames, a.nodeNames) }

func (a *app) completeDrains() cobra.CompletionFunc {
	return completeFrom(kindNames, a.drainIDs, a.nodeNames)
}

// completeRolls offers a roll, and after that a target.
func (a *app) completeRolls(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return a.completeTargets()(cmd, args, typed)
	}
	return completeFrom(a.rollIDs)(cmd, args, typed)
}
