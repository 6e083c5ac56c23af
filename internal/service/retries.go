package service

import (
	"context"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// retryPatience is how long new messages wait behind a retry that is under way.
const retryPatience = time.Second

// retries sends the messages that have failed before. NATS hands those out first, so if each were waited for, an
// endpoint that hangs on a few would never be sent a new one.
type retries struct {
	handle func(context.Context, natsjs.Msg)
	// busy is full while one is under way.
	busy chan struct{}
}

// try gives the message back to NATS if the retry before it hangs.
func (r retries) try(ctx context.Context, msg natsjs.Msg) {
	select {
	case r.busy <- struct{}{}:
	default:
		_ = msg.NakWithDelay(webhookTimeout) // if this is lost, the message comes again all the same
		return
	}
	done := make(chan struct{})
	go func() {
		r.handle(ctx, msg)
		<-r.busy
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(retryPatience):
	}
}
