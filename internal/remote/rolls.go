package remote

import (
	"cmp"
	"context"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/wire"
)

// Rolls are read with the right to audit and written with the right to note hooks, so a NATS configuration
// that an earlier release printed still fits.

// ReadRolls implements wire.RollLog.
func (c *Caller) ReadRolls(ctx context.Context, after uint64) (wire.RollPage, error) {
	answer, err := call(ctx, c, anyOrchestrator, audit, auditRequest{Rolls: &rollsRequest{c.Cluster, after}})
	if err != nil && strings.Contains(err.Error(), `unknown field "rolls"`) {
		err = wire.ErrNoRolls
	}
	return answer.Rolls, err
}

// AppendRoll implements wire.RollLog.
func (c *Caller) AppendRoll(ctx context.Context, after uint64, event events.RollEvent) error {
	_, err := call(ctx, c, anyOrchestrator, Hook, wire.RollWord{After: after, Event: &event})
	return err
}

// Renew implements wire.RollLog.
func (c *Caller) Renew(ctx context.Context, lease wire.RollLease) error {
	_, err := call(ctx, c, anyOrchestrator, Hook, wire.RollWord{Lease: &lease})
	return err
}

type rollsRequest struct {
	Cluster string `json:"cluster"`
	After   uint64 `json:"after,omitempty"`
}

// RespondToRolls takes one cluster's writes to the log of rolls, until the context ends. Each fails while refusal gives an error.
func RespondToRolls(ctx context.Context, conn *nats.Conn, cluster string, log wire.RollLog, refusal func() error) error {
	return respond(ctx, conn, Subject("*", events.Token(cluster), anyOrchestrator, Hook), func(ctx context.Context, msg *nats.Msg) (envelope, error) {
		word, err := decode[wire.RollWord](msg.Data)
		switch err = cmp.Or(err, refusal()); {
		case err != nil:
		case word.Lease != nil:
			err = log.Renew(ctx, *word.Lease)
		case word.Event == nil || !journal.IsID(word.Event.Roll):
			err = wire.Usagef("the request holds no lease, and no event of a roll")
		default:
			word.Event.By = signed(strings.Split(msg.Subject, ".")[2], word.Event.By)
			err = log.AppendRoll(ctx, word.After, *word.Event)
		}
		return envelope{}, err
	})
}
