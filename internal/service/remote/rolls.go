package remote

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Rolls are read with the right to audit and written with the right to note hooks, so a NATS configuration
// that an earlier release printed still fits.

// rollsRequest asks for one thing. With none it is an older client's, for the log of format 1.
type rollsRequest struct {
	Cluster    string          `json:"cluster"`
	After      uint64          `json:"after,omitempty"`
	Find       *wire.RollQuery `json:"find,omitempty"`
	Facts      string          `json:"facts,omitempty"`
	Admissions bool            `json:"admissions,omitempty"`
}

func (c *Caller) readRolls(ctx context.Context, request rollsRequest) (envelope, error) {
	request.Cluster = c.Cluster
	answer, err := call(ctx, c, anyOrchestrator, audit, auditRequest{Rolls: &request})
	if _, tooOld := errors.AsType[tooOldError](err); tooOld {
		err = wire.ErrNoRolls
	}
	return answer, err
}

// InspectsNodes reports whether the service can read what a roll checks on a node. All but the first release's can.
func (c *Caller) InspectsNodes(ctx context.Context) bool {
	_, err := c.readRolls(ctx, rollsRequest{After: math.MaxInt64})
	return err == nil
}

// FindRolls implements wire.Rolls.
func (c *Caller) FindRolls(ctx context.Context, query wire.RollQuery) ([]events.RollIdentity, error) {
	answer, err := c.readRolls(ctx, rollsRequest{Find: &query})
	return answer.Found, err
}

// RollFacts implements wire.Rolls.
func (c *Caller) RollFacts(ctx context.Context, id string, after int) (wire.RollFacts, error) {
	answer, err := c.readRolls(ctx, rollsRequest{Facts: id, After: uint64(after)})
	return answer.Facts, err
}

// Admissions implements wire.Rolls.
func (c *Caller) Admissions(ctx context.Context) (wire.Admissions, error) {
	answer, err := c.readRolls(ctx, rollsRequest{Admissions: true})
	return answer.Admissions, err
}

func readRolls(ctx context.Context, rolls *journal.Rolls, request rollsRequest) (result envelope, err error) {
	switch {
	case request.Find != nil:
		result.Found, err = rolls.FindRolls(ctx, *request.Find)
	case request.Facts != "":
		result.Facts, err = rolls.RollFacts(ctx, request.Facts, int(request.After))
	case request.Admissions:
		result.Admissions, err = rolls.Admissions(ctx)
	default:
		result.Rolls, err = rolls.ReadRolls(ctx, request.After)
	}
	return result, err
}

func (c *Caller) writeRolls(ctx context.Context, write wire.RollWrite) error {
	_, err := call(ctx, c, anyOrchestrator, Hook, write)
	return err
}

// AppendFact implements wire.Rolls.
func (c *Caller) AppendFact(ctx context.Context, fact events.RollFact) error {
	return c.writeRolls(ctx, wire.RollWrite{Fact: &fact})
}

// Renew implements wire.Rolls.
func (c *Caller) Renew(ctx context.Context, lease wire.RollLease) error {
	return c.writeRolls(ctx, wire.RollWrite{Lease: &lease})
}

// Hold implements wire.Rolls.
func (c *Caller) Hold(ctx context.Context, revision uint64, holds []fsm.RollHold) error {
	return c.writeRolls(ctx, wire.RollWrite{Holds: &fsm.RollAdmissions{Revision: revision, Holds: holds}})
}

// RespondToRolls takes one cluster's writes to its rolls, until the context ends. Each fails while refusal gives an error.
func RespondToRolls(ctx context.Context, conn *nats.Conn, cluster string, rolls *journal.Rolls, refusal func() error) error {
	return respond(ctx, conn, Subject("*", events.Token(cluster), anyOrchestrator, Hook), func(ctx context.Context, msg *nats.Msg) (envelope, error) {
		write, err := decode[wire.RollWrite](msg.Data)
		err = cmp.Or(err, refusal())
		if err != nil {
			return envelope{}, err
		}
		return envelope{}, writeRolls(ctx, rolls, write, routeOf(msg.Subject).user)
	})
}

func writeRolls(ctx context.Context, rolls *journal.Rolls, write wire.RollWrite, user string) error {
	switch {
	case write.Lease != nil:
		return rolls.Renew(ctx, *write.Lease)
	case write.Holds != nil:
		return rolls.Hold(ctx, write.Holds.Revision, write.Holds.Holds)
	case write.Fact != nil:
		isPersons := write.Fact.By != "" || write.Fact.Run == ""
		if isPersons {
			write.Fact.By = signed(user, write.Fact.By)
		}
		return rolls.AppendFact(ctx, *write.Fact)
	case write.Event != nil && journal.IsID(write.Event.Roll):
		write.Event.By = signed(user, write.Event.By)
		return rolls.AppendRoll(ctx, write.After, *write.Event)
	}
	return wire.Usagef("the request holds nothing for a roll")
}
