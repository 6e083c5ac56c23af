package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/archive"
	"github.com/allclear-io/allclear/internal/store/embedded"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/internal/text/when"
)

// keeper returns the archive for work on the store itself, which through --server needs the right to write.
func (a *app) keeper(ctx context.Context) (archive.Archive, error) {
	s, err := a.connect(ctx, observing)
	if err != nil {
		return archive.Archive{}, err
	}
	if s.engine == nil {
		s.store, err = a.openStore(ctx, s.conn, 0)
	}
	return archive.Archive{Store: s.store}, err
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
		Use:   "backup FILE",
		Short: "Write the log of every drain and roll to a file, which rebuild --from restores",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			a.readCopyIfNeeded(filepath.Dir(args[0]))
			s, err := a.connect(cmd.Context(), observing)
			if err != nil {
				return err
			}
			// An earlier backup is replaced only by a whole one.
			file, err := os.CreateTemp(filepath.Dir(args[0]), ".allclear-backup-")
			if err != nil {
				return err
			}
			defer os.Remove(file.Name())
			findings, err := archive.Archive{Store: s.store}.Backup(cmd.Context(), file)
			if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
				return err
			}
			render.Faults(a.stderr, findings.Faults)
			if len(findings.Faults) > 0 && !partial {
				return fmt.Errorf("the log is damaged, so %s is left as it was; mend the store with allclear rebuild --from a good backup, "+
					"or save what is left to another file with --partial", args[0])
			}
			if old, err := os.Stat(args[0]); err == nil && old.Size() > 0 && findings.Drains == 0 && !partial {
				if _, prunedBefore, _ := s.store.Generation(cmd.Context()); prunedBefore == 0 {
					return fmt.Errorf("the store has no drain, as if it were lost or the wrong one, so %s is left as it was; --partial replaces it", args[0])
				}
			}
			if err := os.Rename(file.Name(), args[0]); err != nil {
				return err
			}
			if len(findings.Unchecked) > 0 {
				render.Linef(a.stderr, "warning: these credentials may not read the logs of rolls, so the backup has none")
			}
			render.Linef(a.stderr, "backed up %s", render.Logs(findings.Drains, findings.Rolls))
			return nil
		},
	}
	cmd.Flags().BoolVar(&partial, "partial", false, "save what is left of a damaged log")
	return cmd
}

func (a *app) rebuildCommand() *cobra.Command {
	var from string
	var how archive.Rebuilding
	var acceptLoss bool
	cmd := &cobra.Command{
		Use:   "rebuild",
		Short: "Make every projection again from the log, after restoring a backup if one is given",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if from != "" {
				file, err := os.Open(from)
				if err != nil {
					return err
				}
				defer file.Close()
				if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
					a.log.Warn().Msgf("%s is empty, so it restores nothing", from)
				}
				how.Backup = file
				how.BackupName = from
			}
			if acceptLoss {
				how.AcceptedBy = remote.Self()
			}
			a.openWhole = embedded.Open
			keeper, err := a.keeper(cmd.Context())
			if err == nil {
				how.Folder, err = a.madeDataFolder()
			}
			if err != nil {
				return err
			}
			rebuilt, err := keeper.Rebuild(cmd.Context(), how)
			if err == nil && a.server == "" {
				err = a.mendAudit(cmd.Context())
			}
			if err == nil {
				render.Rebuilt(a.stderr, rebuilt)
				if from != "" && len(rebuilt.Faults) > 0 {
					return exitError
				}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "backup to restore first")
	cmd.Flags().BoolVar(&how.Announce, "announce", false, "also announce the outcomes that the stream DRAIN lacks; subscribers will get them, however old")
	cmd.Flags().BoolVar(&acceptLoss, "accept-loss", false, "record that what the log has lost stays lost, so that verify and backup pass again")
	return cmd
}

func (a *app) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify",
		Short: "Check the store for damage, and name what is lost",
		Long: `Check the log of each drain and roll for gaps, replay it, and compare it with the stored outcomes, the
statuses and the audit database. The exit code is 1 if anything is damaged.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if folder, err := a.dataFolder(); err == nil && a.server == "" {
				if _, err := os.Stat(folder); err != nil {
					return fmt.Errorf("there is no store to check: %w", err)
				}
			}
			a.readCopyIfNeeded(os.TempDir())
			s, err := a.connect(cmd.Context(), observing)
			if err != nil {
				return err
			}
			auditor, err := a.auditor(s)
			if err != nil {
				a.log.Warn().Err(err).Msg("the audit database is not checked")
				auditor = nil
			} else if local, ok := auditor.(*sqlite.Audit); ok {
				_ = local.Check(cmd.Context()) // Verify says so if it cannot be read
			}
			findings, err := archive.Archive{Store: s.store}.Verify(cmd.Context(), auditor)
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
		},
	}
}

func (a *app) pruneCommand() *cobra.Command {
	var retain string
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove whole finished drains and rolls past their retention, as serve does by itself",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			age, err := when.Duration(retain)
			if err != nil || age == 0 {
				return wire.Usagef("--retain %q is not a time above zero, such as 400d", retain)
			}
			a.openWhole = embedded.OpenToFree
			keeper, err := a.keeper(cmd.Context())
			if err != nil {
				return err
			}
			cutoff := time.Now().Add(-age)
			drains, drainsErr := keeper.Prune(cmd.Context(), a.cluster, cutoff, nil)
			rolls, rollsErr := journal.NewRolls(keeper.Store, a.cluster).Prune(cmd.Context(), cutoff)
			render.Linef(a.stderr, "removed %s", render.Logs(drains, rolls))
			return errors.Join(drainsErr, rollsErr)
		},
	}
	cmd.Flags().StringVar(&retain, "retain", "400d", "how long finished drains and rolls are kept")
	return cmd
}
