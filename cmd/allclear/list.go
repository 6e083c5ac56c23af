package main

import (
	"context"
	"net/url"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/text/render"
)

func registerFilters(flags *pflag.FlagSet) {
	flags.String("since", "", "open at or after this time: 24h, 7d, a local date, or RFC 3339")
	flags.String("until", "", "open at or before this time; a date includes that whole day")
	flags.String("state", "", "states, with commas between; open means draining or waiting")
	flags.String("target", "", "KIND/NAME, or a name of any kind")
	flags.String("workload", "", "NAME or NAMESPACE/NAME of a workload in the drain, or of its owner; may end in *")
	flags.String("blocker", "", "a reason that held it at any time, or a budget as NAMESPACE/NAME")
	flags.Bool("killed", false, "only drains in which a workload was killed")
	flags.Bool("harmed", false, "only drains that did harm: a kill, a Job cut off, an outage, or the guard giving way")
	flags.String("evidence", "", "confirmed, attested or presumed")
	flags.String("by", "", "part of the name of who asked, or the tool that drained")
}

// queryFrom reads the flags that were given, so --cluster and --namespace filter only then.
func queryFrom(flags *pflag.FlagSet) (wire.Query, error) {
	values := url.Values{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			values.Set(flag.Name, flag.Value.String())
		}
	})
	return wire.ParseQuery(values, time.Now())
}

func (a *app) auditor(s *session) (wire.Auditor, error) {
	if remote, ok := s.service.(wire.Auditor); ok {
		return remote, nil
	}
	return a.openAudit(s.store)
}

func (a *app) openAudit(store *jetstream.Store) (*sqlite.Audit, error) {
	folder, err := a.madeDataFolder()
	if err != nil {
		return nil, err
	}
	audit, err := sqlite.Open(filepath.Join(folder, "audit.sqlite"), store)
	if err == nil {
		a.closers = append(a.closers, audit.Close)
	}
	return audit, err
}

// mendAudit replaces a damaged audit database with an empty one, which the next query fills.
func (a *app) mendAudit(ctx context.Context) error {
	audit, err := a.openAudit(nil)
	if err != nil {
		return err
	}
	return audit.Check(ctx)
}

func (a *app) listCommand() *cobra.Command {
	var rollName string
	cmd := &cobra.Command{
		Use:         "list",
		Short:       "List drains, newest first",
		Example:     "  allclear list --since 7d --killed -o csv",
		Annotations: map[string]string{extraFormats: string(formatCSV)},
		Args:        cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			query, err := queryFrom(cmd.Flags())
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("roll") {
				return a.list(cmd.Context(), query, nil)
			}
			return a.list(cmd.Context(), query, &rollName)
		},
	}
	registerFilters(cmd.Flags())
	cmd.Flags().StringVar(&rollName, "roll", "", "only the drains of the roll with this ID or name")
	_ = cmd.RegisterFlagCompletionFunc("roll", completeFrom(a.rollIDs)) // the flag exists
	cmd.Flags().Int("limit", 100, "drains on a page; 0 for all")
	cmd.Flags().String("before", "", "the last ID of the previous page")
	return cmd
}

// list prints the drains that match, or with a roll's name only that roll's.
func (a *app) list(ctx context.Context, query wire.Query, rollName *string) error {
	s, err := a.connect(ctx, observing)
	if err != nil {
		return err
	}
	ids, more, err := a.findDrains(ctx, s, query, rollName)
	if err != nil {
		return err
	}
	verdicts, err := project.Status{Store: s.store}.Verdicts(ctx, ids)
	if err != nil {
		return err
	}
	if more {
		defer render.Linef(a.stderr, "there are more: add --before %s, or --limit 0 for all", ids[len(ids)-1])
	}
	return a.printList(verdicts)
}

func (a *app) findDrains(ctx context.Context, s *session, query wire.Query, rollName *string) (ids []string, more bool, _ error) {
	auditor, err := a.auditor(s)
	if err != nil {
		return nil, false, err
	}
	if rollName == nil {
		return wire.FindAll(ctx, auditor, query)
	}
	return a.rolls(s).FindDrains(ctx, *rollName, auditor, query)
}

func (a *app) printList(verdicts []events.Verdict) error {
	switch a.output {
	case formatJSON:
		return render.JSON(a.stdout, verdicts)
	case formatCSV:
		return render.CSV(a.stdout, verdicts, time.Now())
	default:
		render.List(a.stdout, verdicts, time.Now())
		return nil
	}
}
