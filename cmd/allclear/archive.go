package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/internal/archive"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/when"
	"github.com/allclear-io/allclear/internal/wire"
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

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Write every drain's log to a file, which rebuild --from restores",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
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
			count, err := archive.Archive{Store: s.store}.Backup(cmd.Context(), file)
			if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
				return err
			}
			if err := os.Rename(file.Name(), args[0]); err != nil {
				return err
			}
			render.Linef(a.stderr, "backed up %d drains", count)
			return nil
		},
	}
}

func (a *app) rebuildCommand() *cobra.Command {
	var from string
	var announce bool
	cmd := &cobra.Command{
		Use:   "rebuild",
		Short: "Make every projection again from the log, after restoring a backup if one is given",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			keeper, err := a.keeper(cmd.Context())
			if err != nil {
				return err
			}
			if from != "" {
				file, err := os.Open(from)
				if err != nil {
					return err
				}
				defer file.Close()
				if err := keeper.Import(cmd.Context(), file); err != nil {
					return fmt.Errorf("%s: %w", from, err)
				}
			}
			count, err := keeper.Rebuild(cmd.Context(), announce)
			if err == nil {
				render.Linef(a.stderr, "rebuilt the projections of %d drains", count)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "backup to restore first")
	cmd.Flags().BoolVar(&announce, "announce", false, "also announce the outcomes that the stream DRAIN lacks; subscribers will get them, however old")
	return cmd
}

func (a *app) pruneCommand() *cobra.Command {
	var retain string
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove whole finished drains past their retention, as serve does by itself",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			age, err := when.Duration(retain)
			if err != nil || age == 0 {
				return wire.Usagef("--retain %q is not a time above zero, such as 400d", retain)
			}
			keeper, err := a.keeper(cmd.Context())
			if err != nil {
				return err
			}
			removed, err := keeper.Prune(cmd.Context(), a.cluster, time.Now().Add(-age), nil)
			render.Linef(a.stderr, "removed %d drains", removed)
			return err
		},
	}
	cmd.Flags().StringVar(&retain, "retain", "400d", "how long finished drains are kept")
	return cmd
}
