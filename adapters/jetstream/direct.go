package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	reconnectTries = 5
	directBatch    = 1000
	directMaxBytes = 8 << 20 // well under the point where the server drops a slow reader
)

// directRequest is a batched direct get. It needs no consumer, and so no right to make one.
type directRequest struct {
	Sequence uint64   `json:"seq,omitempty"`
	NextFor  string   `json:"next_by_subj,omitempty"`
	LastFor  []string `json:"multi_last,omitempty"`
	Batch    int      `json:"batch"`
	MaxBytes int      `json:"max_bytes"`
}

// direct yields every message that the request matches. Silence is an error, never the end: a
// reader that took a lost reply for the end of a log would act on half of it.
func (s *Store) direct(ctx context.Context, stream string, request directRequest) iter.Seq2[*jetstream.RawStreamMsg, error] {
	request.Batch = directBatch
	request.MaxBytes = directMaxBytes
	return func(yield func(*jetstream.RawStreamMsg, error) bool) {
		for {
			page, more, err := s.pageAcrossReconnects(ctx, stream, request)
			if err != nil {
				if errors.Is(err, port.ErrUnreadable) {
					err = fmt.Errorf("%w; allclear verify says what is lost, and allclear rebuild mends the store", err)
				}
				yield(nil, classify(fmt.Errorf("reading stream %s: %w", stream, err)))
				return
			}
			for _, msg := range page {
				request.Sequence = msg.Sequence + 1
				if !yield(msg, nil) {
					return
				}
			}
			if !more || len(page) == 0 {
				return
			}
		}
	}
}

// pageAcrossReconnects asks again when the connection was remade meanwhile, as it is whenever the
// process that owns a data folder exits. So no reader has to expect that.
func (s *Store) pageAcrossReconnects(ctx context.Context, stream string, request directRequest) ([]*jetstream.RawStreamMsg, bool, error) {
	for tries := 1; ; tries++ {
		reconnects := s.conn.Stats().Reconnects
		page, more, err := s.directPage(ctx, stream, request)
		if err == nil || tries == reconnectTries {
			return page, more, err
		}
		for deadline := time.Now().Add(requestTimeout); s.conn.IsReconnecting() && ctx.Err() == nil && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		remade := s.conn.Stats().Reconnects != reconnects || errors.Is(err, nats.ErrReconnectBufExceeded)
		if ctx.Err() != nil || !s.conn.IsConnected() || !remade {
			return nil, false, err
		}
	}
}

func (s *Store) directPage(ctx context.Context, stream string, request directRequest) (page []*jetstream.RawStreamMsg, more bool, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, false, err
	}
	done, err := s.turns.Take(ctx)
	if err != nil {
		return nil, false, err
	}
	defer done()
	ctx, cancel := s.untilDropped(ctx)
	defer cancel()
	replies, err := s.inbox.request(ctx, s.conn, "$JS.API.DIRECT.GET."+stream, body)
	if err != nil {
		return nil, false, s.explainSilence(err)
	}
	for _, reply := range replies {
		switch status := reply.Header.Get("Status"); status {
		case "":
		case "404":
			// A request for last messages tells "none" from "one that did not load". A scan does not.
			if len(request.LastFor) > 0 && reply.Header.Get("Description") != "No Results" {
				return nil, false, port.ErrUnreadable
			}
			return page, false, nil
		case "503":
			return nil, false, s.explainSilence(nats.ErrNoResponders)
		case "408":
			return nil, false, port.Permanent(errOldServer(s.conn.ConnectedServerVersion()))
		case "204":
			return page, reply.Header.Get("Nats-Num-Pending") != "0", nil
		default:
			return nil, false, fmt.Errorf("%s %s", status, reply.Header.Get("Description"))
		}
		msg := &jetstream.RawStreamMsg{Subject: reply.Header.Get(jetstream.SubjectHeader), Header: reply.Header, Data: reply.Data}
		msg.Sequence, err = strconv.ParseUint(reply.Header.Get(jetstream.SequenceHeader), 10, 64)
		if err != nil {
			return nil, false, err
		}
		msg.Time, err = time.Parse(time.RFC3339Nano, reply.Header.Get(jetstream.TimeStampHeaer))
		if err != nil {
			return nil, false, err
		}
		page = append(page, msg)
	}
	return page, false, nil
}

// explainSilence names the cause when the server dropped a request for lack of a right.
func (s *Store) explainSilence(err error) error {
	if last := s.conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) {
		return last
	}
	return err
}
