package jetstream

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/internal/core/pace"
)

// inbox takes the replies to all direct gets. A subscription for each would allocate nats.SyncQueueLen slots.
type inbox struct {
	mu     sync.Mutex
	prefix string
	asked  uint64
	open   map[string]*replies // by subject
}

// replies collects one request's, up to the one with a status, which is the last.
type replies struct {
	msgs    []*nats.Msg
	heardAt time.Time
	whole   pace.Signal
}

func (in *inbox) receive(msg *nats.Msg) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if r := in.open[msg.Subject]; r != nil {
		r.msgs = append(r.msgs, msg)
		r.heardAt = time.Now()
		if msg.Header.Get("Status") != "" {
			delete(in.open, msg.Subject)
			r.whole.Raise()
		}
	}
}

func (in *inbox) expect(conn *nats.Conn, r *replies) (subject string, _ error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.open == nil {
		in.prefix = conn.NewInbox() + "."
		subscription, err := conn.Subscribe(in.prefix+"*", in.receive)
		if err == nil {
			err = subscription.SetPendingLimits(-1, -1) // a reply that was dropped would leave a hole in a page
		}
		if err != nil {
			return "", err
		}
		in.open = map[string]*replies{}
	}
	in.asked++
	subject = in.prefix + strconv.FormatUint(in.asked, 36)
	in.open[subject] = r
	return subject, nil
}

// request returns all replies, or fails once none has come for requestTimeout.
func (in *inbox) request(ctx context.Context, conn *nats.Conn, subject string, body []byte) ([]*nats.Msg, error) {
	r := &replies{heardAt: time.Now(), whole: pace.NewSignal()}
	reply, err := in.expect(conn, r)
	if err != nil {
		return nil, err
	}
	defer in.forget(reply)
	if err := cmp.Or(ctx.Err(), conn.PublishRequest(subject, reply, body)); err != nil {
		return nil, err
	}
	for patience := requestTimeout; patience > 0; {
		if !r.whole.Await(ctx, patience) {
			return nil, ctx.Err()
		}
		heardAt, whole := in.progress(reply, r)
		if whole {
			return r.msgs, nil
		}
		patience = requestTimeout - time.Since(heardAt)
	}
	return nil, context.DeadlineExceeded
}

func (in *inbox) progress(subject string, r *replies) (heardAt time.Time, whole bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return r.heardAt, in.open[subject] == nil
}

func (in *inbox) forget(subject string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.open, subject)
}
