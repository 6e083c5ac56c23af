package service

import (
	"context"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// retryPatience is how long new messages wait behind a retry that is under way.
const retryPatience = time.Second

// retries sends the messages that have failed before. NATS hands those out first, so on the same path an endpoint
// that hangs on a few would never be sent a new one.
type retries struct {
	next chan natsjs.Msg
	// begunAt is when the latest began, in Unix nanoseconds.
	begunAt atomic.Int64
}

func (r *retries) run(ctx context.Context, handle func(context.Context, natsjs.Msg)) {
	for {
		select {
		case msg := <-r.next:
			handle(ctx, msg)
		case <-ctx.Done():
			return
		}
	}
}

// offer gives the message back to NATS if the retry before it hangs.
func (r *retries) offer(msg natsjs.Msg) {
	const handOver = 10 * time.Millisecond
	patience := time.Until(time.Unix(0, r.begunAt.Load()).Add(retryPatience))
	select {
	case r.next <- msg:
		r.begunAt.Store(time.Now().UnixNano())
	case <-time.After(max(patience, handOver)):
		_ = msg.NakWithDelay(webhookTimeout) // if this is lost, the message comes again all the same
	}
}
