// Package sqlite projects the log into a database for audit queries. The database holds nothing
// that the log does not, so it can be deleted at any time.
package sqlite

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/projectors"
)

//go:embed schema.sql
var schema string

//go:embed details.sql
var details string

// Audit implements wire.Auditor. Each query first catches up with the log. Processes can share the file.
type Audit struct {
	path  string
	store *jetstream.Store
	mu    sync.Mutex // one catch-up at a time

	// replacing is held to write while a damaged file is replaced.
	replacing sync.RWMutex
	db        *sql.DB
	// damage is why the file was replaced as it was opened, until that has been logged.
	damage atomic.Pointer[error]
}

// Open makes the database if it is missing or damaged.
func Open(path string, store *jetstream.Store) (*Audit, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	a := &Audit{path: path, store: store}
	err = a.open()
	if damaged(err) {
		a.damage.Store(new(err))
		err = a.replace()
	}
	if err != nil {
		a.Close()
		return nil, a.named(err)
	}
	return a, nil
}

func (a *Audit) open() (err error) {
	address := url.URL{Scheme: "file", Path: filepath.ToSlash(a.path), OmitHost: true,
		RawQuery: "_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(wal)&_pragma=synchronous(normal)&_pragma=mmap_size(1073741824)"}
	a.db, err = sql.Open("sqlite", address.String())
	if err != nil {
		return err
	}
	return a.transact(context.Background(), func(tx *sql.Tx) error {
		var version int
		err := tx.QueryRow("PRAGMA user_version").Scan(&version)
		if err == nil && version == 0 {
			_, err = tx.Exec(schema)
		}
		if err == nil {
			_, err = tx.Exec(details)
		}
		return err
	})
}

// Close leaves the database as one file.
func (a *Audit) Close() {
	if a.db != nil {
		_ = a.db.Close()
	}
}

func (a *Audit) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := a.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// CatchUp applies what the log has gained or lost. Its position moves in the same transaction as the rows.
func (a *Audit) CatchUp(ctx context.Context) error {
	return a.use(ctx, func() error { return nil })
}

func (a *Audit) catchUp(ctx context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return project.CatchUp(ctx, a.store, model{a})
}

// model implements project.Model, which Audit itself would have to export.
type model struct{ *Audit }

// Checkpoint first follows a rebuild or a pruning of the log.
func (a model) Checkpoint(ctx context.Context) (position uint64, err error) {
	epoch, prunedBefore, err := a.store.Generation(ctx)
	if err != nil {
		return 0, err
	}
	var ownEpoch string
	var ownPruned int64
	if err := a.db.QueryRowContext(ctx, "SELECT epoch, seq, pruned_before FROM details_progress").Scan(&ownEpoch, &position, &ownPruned); err != nil {
		return 0, err
	}
	if ownEpoch != epoch {
		return 0, a.startOver(ctx, epoch, prunedBefore)
	}
	if ownPruned != prunedBefore {
		return position, a.followPruning(ctx, position, prunedBefore)
	}
	return position, nil
}

func (a model) startOver(ctx context.Context, epoch string, prunedBefore int64) error {
	return a.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.Exec("DELETE FROM drains; DELETE FROM workloads; DELETE FROM holds; " +
			"DELETE FROM details; DELETE FROM harms; DELETE FROM namespaces; UPDATE progress SET epoch = ''")
		if err == nil {
			_, err = tx.Exec("UPDATE details_progress SET epoch = ?, seq = 0, pruned_before = ?", epoch, prunedBefore)
		}
		return err
	})
}

// followPruning folds each drain again that may have been pruned, which removes those that have.
func (a model) followPruning(ctx context.Context, position uint64, prunedBefore int64) error {
	ids, err := column[string](ctx, a.db, "SELECT id FROM drains WHERE ended_at <= ?", prunedBefore)
	if err != nil {
		return err
	}
	suspects := map[string]uint64{}
	for _, id := range ids {
		suspects[id] = 0
	}
	if err := a.Apply(ctx, suspects, position); err != nil {
		return err
	}
	_, err = a.db.ExecContext(ctx, "UPDATE details_progress SET pruned_before = ?", prunedBefore)
	return err
}

func (a model) Apply(ctx context.Context, drains map[string]uint64, position uint64) error {
	journals, err := project.Load(ctx, a.store, drains)
	if err != nil {
		return err
	}
	return a.transact(ctx, func(tx *sql.Tx) error {
		w, err := newWriter(tx)
		if err != nil {
			return err
		}
		for _, j := range journals {
			if err := writeDrain(ctx, w, j); err != nil {
				return err
			}
		}
		_, err = tx.Exec("UPDATE details_progress SET seq = max(seq, ?)", position)
		return err
	})
}

// writeDrain gives a damaged log's row the end that the log would get, and leaves the log as it is.
func writeDrain(ctx context.Context, w *writer, j *journal.Journal) (err error) {
	first := j.First
	last := j.Last
	if damage := j.Damaged(); damage != nil {
		zerolog.Ctx(ctx).Warn().Msg(damage.Error())
		j.Detach()
		sealErr := j.Seal(ctx, events.Opened{}, time.Now())
		if first == 0 || sealErr != nil {
			return nil // any row that it has is all that is left of it
		}
	}
	var row projectors.AuditRow
	if len(j.Log) > 0 {
		row, err = projectors.NewAuditRow(j.Log, time.Now())
		if err != nil {
			return err
		}
	}
	return w.replace(j.ID(), first, last, &row)
}

func column[T any](ctx context.Context, db *sql.DB, query string, args ...any) (values []T, err error) {
	err = each(ctx, db, query, args, func(rows *sql.Rows) error {
		var value T
		err := rows.Scan(&value)
		values = append(values, value)
		return err
	})
	return values, err
}

func each(ctx context.Context, db *sql.DB, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
