package remote

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/internal/core/pace"
)

const (
	// patientHeader names a request, and asks for a message with workingHeader at each workingInterval until the answer.
	// That keeps its caller from asking again, which would add to the load.
	patientHeader   = "Allclear-Patient"
	workingHeader   = "Allclear-Working"
	workingInterval = 3 * time.Second
	// withdrawHeader withdraws the request of that name. NATS itself does not tell one account that a caller in another has left.
	withdrawHeader = "Allclear-Farewell"
)

// ticket includes the subject, so that a user can withdraw only their own requests.
type ticket struct{ subject, name string }

type waitingCallers struct {
	mu   sync.Mutex
	drop map[ticket]func()
}

// admit returns the context in which to work on a request.
func (w *waitingCallers) admit(ctx context.Context, request *nats.Msg) (context.Context, context.CancelFunc) {
	held := ticket{request.Subject, request.Header.Get(patientHeader)}
	if held.name == "" { // an older caller gives up, whatever the reason for the wait
		return context.WithTimeout(ctx, workTimeout)
	}
	ctx, cancel := pace.Within(ctx, workTimeout)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drop[held] = cancel
	go func() {
		for pace.Pause(ctx, workingInterval) {
			_ = request.RespondMsg(&nats.Msg{Header: nats.Header{workingHeader: {"true"}}}) // without it the caller asks again
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.drop, held)
	}()
	return ctx, cancel
}

func (w *waitingCallers) hearWithdrawal(msg *nats.Msg) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if drop := w.drop[ticket{msg.Subject, msg.Header.Get(withdrawHeader)}]; drop != nil {
		drop()
	}
}

// withdraw waits a moment for its message's delivery, since the process may be about to exit.
func withdraw(conn *nats.Conn, request ticket) {
	err := conn.PublishMsg(&nats.Msg{Subject: request.subject, Header: nats.Header{withdrawHeader: {request.name}}})
	if err == nil {
		_ = conn.FlushTimeout(time.Second) // at worst the request is carried out, as for a caller that is killed
	}
}
