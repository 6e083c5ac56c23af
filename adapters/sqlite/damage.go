package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/rs/zerolog"
	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

var errInconsistent = errors.New("it fails its integrity check")

// damaged includes SQLite's general error, since the statements are fixed and only the schema can be at fault.
func damaged(err error) bool {
	if errors.Is(err, errInconsistent) || errors.Is(err, sql.ErrNoRows) {
		return true
	}
	const primaryCode = 0xff
	damageCodes := []int{codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB, codes.SQLITE_ERROR, codes.SQLITE_READONLY, codes.SQLITE_CONSTRAINT}
	fault, ofSQLite := errors.AsType[*driver.Error](err)
	return ofSQLite && slices.Contains(damageCodes, fault.Code()&primaryCode)
}

func (a *Audit) named(err error) error {
	if errors.As(err, new(*driver.Error)) || errors.As(err, new(*fs.PathError)) {
		return fmt.Errorf("the audit database %s: %w", a.path, err)
	}
	return err
}

func (a *Audit) replace() error {
	a.Close()
	for _, suffix := range []string{"-wal", "-shm", ""} {
		if err := os.Remove(a.path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return a.open()
}

// use catches up and runs a query.
func (a *Audit) use(ctx context.Context, query func() error) error {
	return a.mending(ctx, func() error {
		if err := a.catchUp(ctx); err != nil {
			return err
		}
		return query()
	})
}

// mending runs work on the file. If that turns out to be damaged, it makes it again and starts over.
func (a *Audit) mending(ctx context.Context, work func() error) error {
	try := func() (*sql.DB, error) {
		damage := a.damage.Swap(nil)
		if damage != nil {
			zerolog.Ctx(ctx).Warn().Msgf("the audit database %s was damaged (%v), and is being made again from the log", a.path, *damage)
		}
		a.replacing.RLock()
		defer a.replacing.RUnlock()
		return a.db, work()
	}
	db, err := try()
	if !damaged(err) {
		return a.named(err)
	}
	a.replacing.Lock()
	var fault error
	if db == a.db {
		a.damage.Store(new(err))
		fault = a.replace()
	}
	a.replacing.Unlock()
	if fault == nil {
		_, fault = try()
	}
	return a.named(fault)
}

// Check reads the whole file, and makes it again if it is damaged.
func (a *Audit) Check(ctx context.Context) error {
	return a.mending(ctx, func() error {
		var result string
		if err := a.db.QueryRowContext(ctx, "PRAGMA integrity_check(1)").Scan(&result); err != nil || result == "ok" {
			return err
		}
		return errInconsistent
	})
}
