package sqlite

import (
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/projectors"
)

// writer holds one transaction's statements.
type writer struct {
	tx                                              *sql.Tx
	drain, workload, hold, details, harm, namespace *sql.Stmt
}

func newWriter(tx *sql.Tx) (*writer, error) {
	var errs []error
	insert := func(table string, columns int) *sql.Stmt {
		statement, err := tx.Prepare("INSERT INTO " + table + " VALUES (?" + strings.Repeat(",?", columns-1) + ")")
		errs = append(errs, err)
		return statement
	}
	w := &writer{
		tx:        tx,
		drain:     insert("drains", 21),
		workload:  insert("workloads", 13),
		hold:      insert("holds", 4),
		details:   insert("details", 5),
		harm:      insert("harms", 5),
		namespace: insert("namespaces", 4),
	}
	return w, errors.Join(errs...)
}

func millis(at time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: at.UnixMilli(), Valid: !at.IsZero()}
}

// replace writes a drain as of its last record, or with no first record removes it.
func (w *writer) replace(id string, first, last uint64, row *projectors.AuditRow) error {
	var seq, projected uint64
	err := w.tx.QueryRow("SELECT seq, ifnull(details.last_seq, 0) FROM drains LEFT JOIN details ON drain = seq WHERE id = ?", id).Scan(&seq, &projected)
	if err == nil && first > 0 && projected >= last {
		return nil // another process has been here
	}
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	if err := w.remove(seq, first); err != nil || first == 0 {
		return err
	}
	return w.add(id, first, last, row)
}

// remove deletes a drain's rows under its old key, and whatever is under its new one.
func (w *writer) remove(oldSeq, newSeq uint64) error {
	if _, err := w.tx.Exec("DELETE FROM drains WHERE seq IN (?1, ?2)", oldSeq, newSeq); err != nil {
		return err
	}
	for _, table := range []string{"workloads", "holds", "details", "harms", "namespaces"} {
		if _, err := w.tx.Exec("DELETE FROM "+table+" WHERE drain IN (?1, ?2)", oldSeq, newSeq); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) add(id string, first, last uint64, row *projectors.AuditRow) error {
	v := &row.Verdict
	if _, err := w.drain.Exec(first, id, v.Cluster, string(v.Target.Kind), v.Target.Namespace, v.Target.Name, row.Alias,
		string(v.State), string(v.Evidence), millis(v.StartedAt), millis(v.EndedAt),
		row.Draining.Milliseconds(), row.Waiting.Milliseconds(), row.Ahead.Milliseconds(),
		row.WaitedFor, row.Waited.Milliseconds(), v.Counts.Killed, v.By, v.Tool, row.Batch, last); err != nil {
		return err
	}
	for i, workload := range v.Workloads {
		if _, err := w.workload.Exec(first, i, workload.UID, workload.Namespace, workload.Name, projectors.OwnerName(workload),
			string(workload.Status), string(workload.Evidence), millis(workload.AskedAt), millis(workload.ProvenAt),
			time.Duration(workload.Grace).Milliseconds(), workload.ExitCode, workload.WasKilled() && workload.Status != events.Ignored); err != nil {
			return err
		}
	}
	for _, hold := range row.Holds {
		if _, err := w.hold.Exec(first, string(hold.Reason), hold.Subject, time.Duration(hold.Total).Milliseconds()); err != nil {
			return err
		}
	}
	return w.addDetails(first, last, row)
}

func (w *writer) addDetails(first, last uint64, row *projectors.AuditRow) error {
	v := &row.Verdict
	if _, err := w.details.Exec(first, v.Actor, len(v.Harm), string(v.FailedHook), last); err != nil {
		return err
	}
	for _, harm := range v.Harm {
		namespace, name, _ := strings.Cut(harm.Workload, "/")
		if _, err := w.harm.Exec(first, string(harm.Kind), namespace, name, harm.Owner); err != nil {
			return err
		}
	}
	for namespace, share := range row.Shares() {
		if _, err := w.namespace.Exec(first, namespace, share.Workloads, share.Waited.Milliseconds()); err != nil {
			return err
		}
	}
	return nil
}
