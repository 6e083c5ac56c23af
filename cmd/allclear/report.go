package main

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/internal/store/archive"
	"github.com/allclear-io/allclear/internal/text/render"
)

func (a *app) reportCommand() *cobra.Command {
	var export string
	cmd := &cobra.Command{
		Use:     "report",
		Short:   "Sum up past drains: where the time went, what was killed, and how early the orchestrator was",
		Example: "  allclear report --since 30d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			query, err := queryFrom(cmd.Flags())
			if err != nil {
				return err
			}
			s, err := a.connect(ctx, observing)
			if err != nil {
				return err
			}
			if export != "" {
				if err := a.exportAudit(ctx, s, export); err != nil {
					return err
				}
			}
			if isStandardOutput(export) {
				return nil
			}
			auditor, err := a.auditor(s)
			if err != nil {
				return err
			}
			report, err := auditor.Report(ctx, query)
			if err != nil {
				return err
			}
			if a.output == formatJSON {
				return render.JSON(a.stdout, report)
			}
			render.Report(a.stdout, report)
			return nil
		},
	}
	registerFilters(cmd.Flags())
	cmd.Flags().String("group-by", "", "namespace: add each one's drains, waits, kills and harm")
	cmd.Flags().StringVar(&export, "sqlite", "", "also write every drain, unfiltered, to this SQLite file, replacing it")
	return cmd
}

// exportAudit projects the log afresh, so that it works the same through --server.
func (a *app) exportAudit(ctx context.Context, s *session, path string) error {
	stream, err := a.streamAt(path)
	if err != nil {
		return err
	}
	path = archive.FollowLinks(path)
	beside := filepath.Dir(path)
	if stream != nil {
		beside = os.TempDir()
	}
	folder, err := os.MkdirTemp(beside, ".allclear-export-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	draft := filepath.Join(folder, "audit.sqlite")
	audit, err := sqlite.Open(draft, s.store)
	if err != nil {
		return err
	}
	err = audit.CatchUp(ctx)
	audit.Close()
	if err != nil {
		return err
	}
	if stream == nil {
		return os.Rename(draft, path)
	}
	database, err := os.Open(draft)
	if err != nil {
		return err
	}
	defer database.Close()
	_, err = io.Copy(stream, database)
	return err
}
