package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/archive"
	"github.com/allclear-io/allclear/internal/store/embedded"
	"github.com/allclear-io/allclear/internal/text/input"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/internal/text/when"
)

// writableStore returns the store for work on it directly, which through --server needs the right to write.
func (a *app) writableStore(ctx context.Context) (*jetstream.Store, error) {
	s, err := a.connect(ctx, observing)
	if err != nil {
		return nil, err
	}
	if s.engine != nil {
		return s.store, nil
	}
	if err := remote.RequireWrite(s.conn); err != nil {
		return nil, err
	}
	return a.openStore(ctx, s.conn, 0)
}

// readCopyIfNeeded lets a command that only reads work on a full or read-only data folder.
func (a *app) readCopyIfNeeded(scratch string) {
	a.openWhole = func(path string, log zerolog.Logger) (*embedded.Folder, error) {
		return embedded.OpenToRead(path, scratch, log)
	}
}

func (a *app) backupCommand() *cobra.Command {
	var partial bool
	cmd := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Save the log of every drain and roll to a file, or with - to standard output",
		Example: `  allclear backup drains.jsonl`,
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.backup(cmd.Context(), args[0], partial) },
	}
	cmd.Flags().BoolVar(&partial, "partial", false, "save what is left of a damaged log, or replace a backup that holds more")
	return cmd
}

func (a *app) backup(ctx context.Context, path string, partial bool) error {
	stream, err := a.streamAt(path)
	if err != nil {
		return err
	}
	if stream == nil {
		a.readCopyIfNeeded(filepath.Dir(path))
	} else {
		a.readCopyIfNeeded(os.TempDir())
	}
	s, err := a.connect(ctx, observing)
	if err != nil {
		return err
	}
	var findings archive.Findings
	if stream == nil {
		findings, err = archive.BackupFile(ctx, s.store, path, partial)
	} else {
		findings, err = archive.BackupStream(ctx, s.store, stream, partial)
	}
	render.Faults(a.stderr, findings.Faults)
	if err != nil {
		return err
	}
	if len(findings.Unchecked) > 0 {
		render.Linef(a.stderr, "warning: these credentials may not read the logs of rolls, so the backup has none")
	}
	render.Linef(a.stderr, "backed up %s", render.Logs(findings.Drains, findings.Rolls))
	return nil
}

func isStandardOutput(path string) bool {
	return path == input.Standard || path == "/dev/stdout" || path == "/dev/fd/1"
}

// streamAt opens standard output, a pipe or a device. It returns nil for a path that a new file may replace.
func (a *app) streamAt(path string) (io.Writer, error) {
	if isStandardOutput(path) {
		return a.stdout, nil
	}
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		return nil, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() { _ = file.Close() })
	return file, nil
}

func (a *app) rebuildCommand() *cobra.Command {
	var how archive.Rebuilding
	var acceptLoss bool
	cmd := &cobra.Command{
		Use:     "rebuild",
		Short:   "Restore a backup, and make statuses and the audit again from the log",
		Example: `  allclear rebuild --from drains.jsonl`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if acceptLoss {
				how.AcceptedBy = remote.Self()
			}
			return a.rebuild(cmd.Context(), how)
		},
	}
	cmd.Flags().StringVar(&how.BackupName, "from", "", "backup to restore first; - is standard input")
	cmd.Flags().BoolVar(&how.Announce, "announce", false, "also announce the outcomes that the stream DRAIN lacks; subscribers will get them, however old")
	cmd.Flags().BoolVar(&acceptLoss, "accept-loss", false, "record that what the log has lost stays lost, so that verify and backup pass again")
	return cmd
}

func (a *app) rebuild(ctx context.Context, how archive.Rebuilding) error {
	if how.BackupName != "" {
		file, err := a.openBackup(how.BackupName)
		if err != nil {
			return err
		}
		defer file.Close()
		how.Backup = file
	}
	a.openWhole = embedded.Open
	store, err := a.writableStore(ctx)
	if err != nil {
		return err
	}
	how.Folder, err = a.madeDataFolder()
	if err != nil {
		return err
	}
	rebuilt, err := archive.Rebuild(ctx, store, how)
	if err != nil {
		return err
	}
	if a.server == "" {
		if err := a.mendAudit(ctx); err != nil {
			return err
		}
	}
	render.Rebuilt(a.stderr, rebuilt)
	if how.Backup != nil && len(rebuilt.Faults) > 0 {
		return exitError
	}
	return nil
}

func (a *app) openBackup(path string) (io.ReadCloser, error) {
	file, err := input.Open(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		a.log.Warn().Msgf("%s is empty, so it restores nothing", path)
	}
	return file, nil
}

func (a *app) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "verify",
		Short:   "Check the store for damage, and name what is lost",
		Example: `  allclear verify`,
		Long: `Check the log of each drain and roll for gaps, replay it, and compare it with the stored outcomes, the
statuses and the audit database. The exit code is 1 if anything is damaged.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.verify(cmd.Context()) },
	}
}

func (a *app) verify(ctx context.Context) error {
	if folder, err := a.dataFolder(); err == nil && a.server == "" {
		if _, err := os.Stat(folder); err != nil {
			return fmt.Errorf("there is no store to check: %w", err)
		}
	}
	a.readCopyIfNeeded(os.TempDir())
	s, err := a.connect(ctx, observing)
	if err != nil {
		return err
	}
	findings, err := archive.Verify(ctx, s.store, a.auditorToVerify(ctx, s))
	if err != nil {
		return err
	}
	if a.output == formatJSON {
		err = render.JSON(a.stdout, findings)
	} else {
		render.Findings(a.stdout, findings)
	}
	if err == nil && len(findings.Faults) > 0 {
		return exitError
	}
	return err
}

// auditorToVerify returns nil, with a warning, if there is none to be had.
func (a *app) auditorToVerify(ctx context.Context, s *session) wire.Auditor {
	auditor, err := a.auditor(s)
	if err != nil {
		a.log.Warn().Err(err).Msg("the audit database is not checked")
		return nil
	}
	if local, ok := auditor.(*sqlite.Audit); ok {
		_ = local.Check(ctx) // Verify says so if it cannot be read
	}
	return auditor
}

func (a *app) pruneCommand() *cobra.Command {
	var retain string
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove whole finished drains and rolls past their retention, as serve does by itself",
		Example: `  allclear prune --retain 90d`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			age, err := when.Duration(retain)
			if err != nil || age == 0 {
				return wire.Usagef("--retain %q is not a time above zero, such as 400d", retain)
			}
			a.openWhole = embedded.OpenToFree
			store, err := a.writableStore(cmd.Context())
			if err != nil {
				return err
			}
			drains, rolls, err := archive.PruneWithRolls(cmd.Context(), store, archive.Pruning{Cluster: a.cluster, Cutoff: time.Now().Add(-age)})
			render.Linef(a.stderr, "removed %s", render.Logs(drains, rolls))
			return err
		},
	}
	cmd.Flags().StringVar(&retain, "retain", "400d", "how long finished drains and rolls are kept")
	return cmd
}
