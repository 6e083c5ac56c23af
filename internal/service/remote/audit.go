package remote

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// anyOrchestrator is the token of requests that concern no one orchestrator.
const anyOrchestrator events.Orchestrator = "any"

type auditRequest struct {
	Query  wire.Query    `json:"query"`
	Report bool          `json:"report,omitempty"`
	Rolls  *rollsRequest `json:"rolls,omitempty"`
}

// Find implements wire.Auditor.
func (c *Caller) Find(ctx context.Context, query wire.Query) ([]string, error) {
	answer, err := call(ctx, c, anyOrchestrator, audit, auditRequest{Query: query})
	return answer.IDs, err
}

// Report implements wire.Auditor.
func (c *Caller) Report(ctx context.Context, query wire.Query) (wire.Report, error) {
	answer, err := call(ctx, c, anyOrchestrator, audit, auditRequest{Query: query, Report: true})
	return answer.Report, err
}

// RespondToAudits answers for every cluster, since they share the log, until the context ends.
func RespondToAudits(ctx context.Context, conn *nats.Conn, auditor wire.Auditor, rolls func(cluster string) *journal.Rolls) error {
	return respond(ctx, conn, Subject("*", "*", anyOrchestrator, audit), func(ctx context.Context, msg *nats.Msg) (result envelope, err error) {
		request, err := decode[auditRequest](msg.Data)
		if err != nil {
			return envelope{}, err
		}
		switch {
		case request.Rolls != nil:
			result, err = readRolls(ctx, rolls(request.Rolls.Cluster), *request.Rolls)
		case request.Report:
			result.Report, err = auditor.Report(ctx, request.Query)
		default:
			result.IDs, err = auditor.Find(ctx, request.Query)
		}
		return result, err
	})
}
