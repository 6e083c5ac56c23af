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
		s.awaitReconnect(ctx)
		remade := s.conn.Stats().Reconnects != reconnects || errors.Is(err, nats.ErrReconnectBufExceeded)
		if ctx.Err() != nil || !s.conn.IsConnected() || !remade {
			return nil, false, err
		}
	}
}

func (s *Store) awaitReconnect(ctx context.Context) {
	deadline := time.Now().Add(requestTimeout)
	for s.conn.IsReconnecting() && ctx.Err() == nil && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}

func (s *Store) directPage(ctx context.Context, stream string, request directRequest) (page []*jetstream.RawStreamMsg, more bool, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, false, err
	}
	done, err := s.slots.Take(ctx)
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
		if reply.Header.Get("Status") != "" {
			more, err = s.endOfPage(request, reply.Header)
			return page, more, err
		}
		if isMisframed(reply) {
			if len(request.LastFor) > 0 {
				return nil, false, port.ErrUnreadable
			}
			continue // as a scan leaves out one whose checksum is wrong
		}
		msg, err := storedMessage(reply)
		if err != nil {
			return nil, false, err
		}
		page = append(page, msg)
	}
	return page, false, nil
}

// The statuses that end the replies to a direct get.
const (
	statusEndOfBatch   = "204"
	statusNotFound     = "404"
	statusBadRequest   = "408"
	statusNoResponders = "503"
)

// endOfPage reads the last reply, which has a status and no message.
func (s *Store) endOfPage(request directRequest, header nats.Header) (more bool, _ error) {
	status := header.Get("Status")
	description := header.Get("Description")
	switch status {
	case statusEndOfBatch:
		return header.Get("Nats-Num-Pending") != "0", nil
	case statusNotFound:
		// A request for last messages tells "none" from "one that did not load". A scan does not.
		if len(request.LastFor) > 0 && description != "No Results" {
			return false, port.ErrUnreadable
		}
		return false, nil
	case statusNoResponders:
		return false, s.explainSilence(nats.ErrNoResponders)
	case statusBadRequest:
		return false, port.Permanent(errOldServer(s.conn.ConnectedServerVersion()))
	}
	return false, fmt.Errorf("%s %s", status, description)
}

// isMisframed reports whether the stored length of the message's headers is damaged, which NATS's checksum
// leaves out. The server adds the stream's name where that length says that they end, so the name is lost.
func isMisframed(reply *nats.Msg) bool { return reply.Header.Get(jetstream.StreamHeader) == "" }

func storedMessage(reply *nats.Msg) (*jetstream.RawStreamMsg, error) {
	header := reply.Header
	sequence, err := strconv.ParseUint(header.Get(jetstream.SequenceHeader), 10, 64)
	if err != nil {
		return nil, err
	}
	at, err := time.Parse(time.RFC3339Nano, header.Get(jetstream.TimeStampHeaer))
	if err != nil {
		return nil, err
	}
	return &jetstream.RawStreamMsg{Subject: header.Get(jetstream.SubjectHeader), Sequence: sequence, Header: header, Data: reply.Data, Time: at}, nil
}

// explainSilence names the cause when the server dropped a request for lack of a right.
func (s *Store) explainSilence(err error) error {
	if last := s.conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) {
		return last
	}
	return err
}
