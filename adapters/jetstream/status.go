package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// The bucket is written as the stream that it is, since a put must carry a header and a guard.
const (
	statusStream = "KV_" + statusBucket
	statusPrefix = "$KV." + statusBucket + "."
)

// Pointer is the latest drain of a target in one real cluster.
type Pointer = projectors.Pointer

func statusSubject(id string) string { return statusPrefix + "drain." + events.Token(id) }

func pointerScope(cluster string, target events.Target, name string) string {
	return statusPrefix + "target." + wire.Digest(cluster, string(target.Kind), target.Namespace, name, strconv.FormatBool(target.Old)) + "."
}

func pointerSubjects(opened events.Opened) []string {
	suffix := wire.Digest(opened.Site.Endpoint, opened.Target.Name)
	subjects := []string{pointerScope(opened.Cluster, opened.Target, opened.Target.Name) + suffix}
	if alias := opened.Target.Alias; alias != "" {
		subjects = append(subjects, pointerScope(opened.Cluster, opened.Target, alias)+suffix)
	}
	return subjects
}

// putNewer writes a value unless one from later in the log is there, so a writer that lags does no harm.
func (s *Store) putNewer(ctx context.Context, stream, subject string, value []byte, logSequence uint64) error {
	current, err := s.last(ctx, stream, subject)
	if err != nil {
		return err
	}
	var revision uint64
	if current != nil {
		revision = current.Sequence
		have := logSequenceOf(current)
		unchanged := have == logSequence && bytes.Equal(current.Data, value)
		if have > logSequence || unchanged {
			return nil
		}
	}
	header := nats.Header{logSequenceHeader: {strconv.FormatUint(logSequence, 10)}}
	_, err = s.publishAfter(ctx, stream, &nats.Msg{Subject: subject, Header: header, Data: value}, revision)
	return err
}

// PutStatus stores the verdict as it stood at a record of the log.
func (s *Store) PutStatus(ctx context.Context, verdict events.Verdict, logSequence uint64) error {
	summary, err := projectors.Summary(verdict)
	if err != nil {
		return err
	}
	return s.putNewer(ctx, statusStream, statusSubject(verdict.ID), summary, logSequence)
}

// Point makes the drain its target's latest, unless a later one is.
func (s *Store) Point(ctx context.Context, opened events.Opened, firstSequence uint64) error {
	value, err := json.Marshal(Pointer{ID: opened.ID, Name: opened.Target.Name, Site: opened.Site, Sequence: firstSequence})
	if err != nil {
		return err
	}
	for _, subject := range pointerSubjects(opened) {
		if err := s.putNewer(ctx, statusStream, subject, value, firstSequence); err != nil {
			return err
		}
	}
	return nil
}

// Pointers returns the target's latest drain in each real cluster that goes by the name, newest first.
func (s *Store) Pointers(ctx context.Context, cluster string, target events.Target) ([]Pointer, error) {
	var pointers []Pointer
	request := directRequest{LastFor: []string{pointerScope(cluster, target, target.Name) + "*"}}
	for msg, err := range s.direct(ctx, statusStream, request) {
		if err != nil {
			return nil, err
		}
		var pointer Pointer
		if err := json.Unmarshal(msg.Data, &pointer); err != nil {
			return nil, fmt.Errorf("the status bucket is damaged; run allclear rebuild: %w", err)
		}
		pointers = append(pointers, pointer)
	}
	slices.SortFunc(pointers, func(a, b Pointer) int { return cmp.Compare(b.Sequence, a.Sequence) })
	return pointers, nil
}

// Status returns a drain's stored verdict, and for how long the log has held something newer.
func (s *Store) Status(ctx context.Context, id string) (verdict events.Verdict, lag time.Duration, err error) {
	msg, err := s.last(ctx, statusStream, statusSubject(id))
	var projected uint64
	if msg != nil {
		projected = logSequenceOf(msg)
		err = json.Unmarshal(msg.Data, &verdict)
	}
	if err != nil || verdict.State.Ended() {
		return verdict, 0, err
	}
	for next, err := range s.scan(ctx, logStream, logPrefix+events.Token(id), projected) {
		if err != nil {
			return verdict, 0, err
		}
		return verdict, time.Since(next.Time), nil
	}
	return verdict, 0, nil
}

// StatusCheckpoint implements port.Statuses.
func (s *Store) StatusCheckpoint() port.Cell {
	return Cell{s, statusStream, statusPrefix + "checkpoint"}
}
