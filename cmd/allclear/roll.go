package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/remote"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/roll"
	"github.com/allclear-io/allclear/internal/wire"
	"github.com/allclear-io/allclear/projectors"
)

func (a *app) book(s *session) *roll.Book {
	if service, ok := s.service.(wire.RollLog); ok {
		return &roll.Book{RollLog: service, Cluster: a.cluster}
	}
	return &roll.Book{RollLog: roll.Patient{RollStore: s.store.Rolls(a.cluster)}, Cluster: a.cluster}
}

func (a *app) rollCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "roll",
		Short: "See, pause, resume or abort the drains of several targets",
		Long:  "A drain with several targets or a hook is a roll. These commands work from any terminal on the same data folder or --server.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use: "list", Short: "List rolls, newest first", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.connect(cmd.Context(), observing)
			if err != nil {
				return err
			}
			statuses, err := a.book(s).List(cmd.Context())
			if err != nil {
				return err
			} else if a.output == formatJSON {
				return render.JSON(a.stdout, statuses)
			}
			render.Rolls(a.stdout, statuses)
			return nil
		},
	},
		a.rollOrder("status", "Say how far a roll is, and what it waits for", ""),
		a.rollOrder("pause", "Begin no further target; those that have begun are carried through", events.RollPause),
		a.rollOrder("resume", "Go on after a pause", events.RollResume),
		a.rollOrder("abort", "End a roll; the targets that have begun are carried through", events.RollAbort))
	return cmd
}

// rollOrder returns a command that makes the change, if there is one, and shows the roll.
func (a *app) rollOrder(name, short string, change events.RollChange) *cobra.Command {
	return &cobra.Command{
		Use: name + " ID", Short: short, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, id := cmd.Context(), args[0]
			s, err := a.connect(ctx, change != "")
			if err != nil {
				return err
			}
			book := a.book(s)
			status, err := book.Status(ctx, id)
			// A failed roll has nothing left to abort but the taints that it could not take off.
			if err == nil && change != "" && (change != events.RollAbort || status.State != events.RollFailed || !status.Terms.Taints) {
				if err = book.Order(ctx, id, change, remote.Self()); err == nil {
					status, err = book.Status(ctx, id)
				}
			}
			if err == nil && change == events.RollAbort {
				if err = a.tidyAfter(ctx, s, book, status); err == nil {
					status, err = book.Status(ctx, id)
				}
			}
			if err != nil {
				return err
			} else if a.output == formatJSON {
				return render.JSON(a.stdout, status)
			}
			render.Roll(a.stdout, status)
			return nil
		},
	}
}

// tidyAfter takes an aborted roll's taints off. If no command is left to carry its targets through, it ends their drains,
// which puts detached pods back.
func (a *app) tidyAfter(ctx context.Context, s *session, book *roll.Book, status projectors.RollStatus) error {
	lives, err := book.Lives(ctx, status.ID)
	if err == nil && status.Terms.Taints {
		err = roll.SetTaints(ctx, s.service, status.ID, status.Targets, false)
	}
	for _, target := range status.Targets {
		if err != nil || lives || !fsm.Begun(target.Step) || target.Drain == "" {
			continue
		}
		var j *journal.Journal
		if j, err = s.load(ctx, target.Drain); err == nil && !j.Drain.State().Ended() {
			_, err = s.service.Tell(ctx, wire.Word{ID: target.Drain, Cancel: &events.Statement{By: remote.Self(), Reason: "its roll was aborted"}})
		}
		render.Linef(a.stderr, "%s was left in the step %s, and may still be closed; allclear restore reopens it", render.Target(target.Target), target.Step)
	}
	return err
}
