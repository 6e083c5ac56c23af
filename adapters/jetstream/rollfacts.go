package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const (
	// logSeparator is in no token. It keeps a roll's own log within the subjects that the stream was released with.
	logSeparator = "~"
	// Traces are not among the statuses, which a rebuild by an older release would clear.
	tracePrefix = servicePrefix + "roll."
)

func (l rollLog) subject(log string) string { return l.events + logSeparator + events.Token(log) }

func (l rollLog) AppendFacts(ctx context.Context, log string, after uint64, lines []byte) (uint64, error) {
	if err := l.ensure(ctx); err != nil {
		return 0, err
	}
	return l.store.publishAfter(ctx, rollLogStream, &nats.Msg{Subject: l.subject(log), Data: lines}, after)
}

func (l rollLog) Facts(ctx context.Context, log string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		if err := l.ensure(ctx); err != nil {
			yield(port.Record{}, err)
			return
		}
		for record, err := range l.store.wholeLog(ctx, rollLogStream, l.subject(log), after) {
			record.ID = log
			if !yield(record, err) {
				return
			}
		}
	}
}

func (l rollLog) RemoveFacts(ctx context.Context, log string, before uint64) error {
	return l.store.purge(ctx, rollLogStream, jetstream.WithPurgeSubject(l.subject(log)), jetstream.WithPurgeSequence(before))
}

func (l rollLog) traceScope() string { return tracePrefix + wire.Digest(l.cluster) + "." }

func (l rollLog) PutTrace(ctx context.Context, name string, trace port.RollTrace) error {
	body, err := json.Marshal(trace)
	if err != nil {
		return err
	}
	msg := &nats.Msg{Subject: l.traceScope() + events.Token(name), Data: body}
	_, err = l.store.publishAfter(ctx, serviceStream, msg, port.PastUnreadable)
	return err
}

// Trace takes one that is damaged for none, since it says nothing about the log.
func (l rollLog) Trace(ctx context.Context, name string) (port.RollTrace, error) {
	msg, err := l.store.last(ctx, serviceStream, l.traceScope()+events.Token(name))
	if errors.Is(err, port.ErrUnreadable) {
		return port.RollTrace{}, nil
	}
	return rollTraceOf(msg), err
}

func rollTraceOf(msg *jetstream.RawStreamMsg) (trace port.RollTrace) {
	if msg == nil || json.Unmarshal(msg.Data, &trace) != nil {
		return port.RollTrace{}
	}
	return trace
}

func (l rollLog) Traces(ctx context.Context) iter.Seq2[port.RollTrace, error] {
	return l.store.rollTraces(ctx, l.traceScope()+"*")
}

// rollTraces yields the traces that go by their roll's ID.
func (s *Store) rollTraces(ctx context.Context, subject string) iter.Seq2[port.RollTrace, error] {
	return func(yield func(port.RollTrace, error) bool) {
		for msg, err := range s.scan(ctx, serviceStream, subject, 0) {
			trace := rollTraceOf(msg)
			byItsID := err == nil && strings.HasSuffix(msg.Subject, "."+events.Token(trace.ID))
			if err == nil && !byItsID {
				continue
			}
			if !yield(trace, err) {
				return
			}
		}
	}
}

func (l rollLog) RemoveTrace(ctx context.Context, name string) error {
	return l.store.purge(ctx, serviceStream, jetstream.WithPurgeSubject(l.traceScope()+events.Token(name)))
}

func (l rollLog) HoldsCell() port.Cell {
	return Cell{l.store, serviceStream, servicePrefix + "holds." + wire.Digest(l.cluster)}
}

// RollLogs implements port.RollStores.
func (s *Store) RollLogs(ctx context.Context) (map[string][]string, error) {
	if err := (rollLog{store: s}).ensure(ctx); err != nil {
		return nil, err
	}
	logs := map[string][]string{}
	seen := map[string]bool{}
	for msg, err := range s.scan(ctx, rollLogStream, rollPrefix+"*", 0) {
		if err != nil {
			return nil, err
		}
		if seen[msg.Subject] {
			continue
		}
		seen[msg.Subject] = true
		token, log, _ := strings.Cut(strings.TrimPrefix(msg.Subject, rollPrefix), logSeparator)
		cluster, _ := url.PathUnescape(token) // the empty name's token is the only one that fails
		logs[cluster] = append(logs[cluster], log)
	}
	for trace, err := range s.rollTraces(ctx, tracePrefix+"*.*") {
		if err != nil {
			return nil, err
		}
		if !slices.Contains(logs[trace.Cluster], trace.ID) {
			logs[trace.Cluster] = append(logs[trace.Cluster], trace.ID)
		}
	}
	return logs, nil
}
