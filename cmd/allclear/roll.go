package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) rolls(s *session) roll.Rolls {
	if service, ok := s.service.(wire.Rolls); ok {
		return roll.Rolls{Log: service, Cluster: a.cluster}
	}
	return roll.Rolls{Log: journal.NewRolls(s.store, a.cluster), Cluster: a.cluster}
}

func (a *app) rollCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "roll",
		Short: "See, pause, resume or abort the drains of several targets",
		Example: `  allclear roll status
  allclear roll pause ID`,
		Long: `A drain with several targets, a hook, a name or a pace is a roll. These commands work from any terminal on the same
data folder or --server. A roll's name works wherever its ID does.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.rollListCommand(), a.rollStatusCommand(),
		a.rollOrder("pause ID", "Begin no further target; those that have begun are carried through", events.RollPause),
		a.rollOrder("resume ID", "Go on after a pause", events.RollResume),
		a.rollOrder("abort ID", "End a roll; the targets that have begun are carried through", events.RollAbort),
		a.rollOrder("skip ID TARGET", "Set one target aside, and go on with the others", events.TargetSkip))
	return cmd
}

func (a *app) rollListCommand() *cobra.Command {
	var before string
	var limit uint
	cmd := &cobra.Command{
		Use: "list", Short: "List rolls, newest first", Args: cobra.NoArgs,
		Example: "  allclear roll list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.connect(cmd.Context(), observing)
			if err != nil {
				return err
			}
			statuses, more, err := a.rolls(s).List(cmd.Context(), before, int(limit))
			if err != nil {
				return err
			}
			if more {
				defer render.Linef(a.stderr, "there are more: add --before %s, or --limit 0 for all", statuses[len(statuses)-1].ID)
			}
			if a.output == formatJSON {
				return render.JSON(a.stdout, statuses)
			}
			render.Rolls(a.stdout, statuses)
			return nil
		},
	}
	cmd.Flags().UintVar(&limit, "limit", 100, "rolls on a page; 0 for all")
	cmd.Flags().StringVar(&before, "before", "", "the last ID of the previous page")
	return cmd
}

func (a *app) rollStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "status [ID]",
		Short:             "Report on a roll, by default the newest: each target's times and harm, and what is left closed",
		Example:           `  allclear roll status`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeRolls,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.connect(cmd.Context(), observing)
			if err != nil {
				return err
			}
			return a.printRoll(cmd.Context(), a.rolls(s), strings.Join(args, ""))
		},
	}
}

func (a *app) printRoll(ctx context.Context, rolls roll.Rolls, name string) error {
	found, err := rolls.Find(ctx, name)
	if err != nil {
		return err
	}
	statuses, err := rolls.Statuses(ctx, found)
	if err != nil {
		return err
	}
	if a.output == formatJSON {
		return render.JSON(a.stdout, statuses[0])
	}
	render.Roll(a.stdout, statuses[0])
	return nil
}

// rollOrder returns a command that gives the order, and shows the roll.
func (a *app) rollOrder(use, short string, change events.RollChange) *cobra.Command {
	const maxReason = 1000
	var reason string
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(strings.Count(use, " ")),
		Example:           "  allclear roll " + strings.Replace(use, "TARGET", "node/NAME", 1),
		ValidArgsFunction: a.completeRolls,
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" { // an unset variable must not stand for the newest roll
				return wire.Usagef("name the roll by its ID or name")
			}
			if len(reason) > maxReason {
				return wire.Usagef("--reason has %d bytes, and the limit is %d", len(reason), maxReason)
			}
			return a.giveOrder(cmd.Context(), events.RollFact{Type: change, By: remote.Self(), Reason: reason}, args)
		},
	}
	if change != events.RollResume {
		cmd.Flags().StringVar(&reason, "reason", "", "why, for the log")
	}
	return cmd
}

// giveOrder takes the roll from the first argument, and a skip's target from the second.
func (a *app) giveOrder(ctx context.Context, order events.RollFact, args []string) error {
	s, err := a.connect(ctx, acting)
	if err != nil {
		return err
	}
	rolls := a.rolls(s)
	found, err := rolls.Find(ctx, args[0])
	if err == nil && order.Type == events.TargetSkip {
		order.Target, err = roll.IndexOf(found, args[1])
	}
	if err != nil {
		return err
	}
	if err := rolls.Order(ctx, found.ID, order); err != nil {
		return err
	}
	abandoned, err := rolls.TidyAfter(ctx, found.ID, order, s.service, a.drainLogs(s))
	for _, target := range abandoned {
		render.Linef(a.stderr, "%s was left in the step %s, and may still be closed; allclear restore reopens it", render.Target(target.Target), target.Step)
	}
	if err != nil {
		return err
	}
	return a.printRoll(ctx, rolls, found.ID)
}
