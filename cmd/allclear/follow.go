package main

import (
	"context"
	"errors"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/text/render"
)

// open starts or joins a drain, and says which.
func (a *app) open(ctx context.Context, s *session, request wire.Request) (wire.Reply, error) {
	reply, err := s.service.Open(ctx, request)
	if err != nil {
		return reply, err
	}
	verb := "drain"
	if reply.Joined {
		verb = "joined drain"
	}
	render.Linef(a.stderr, "%s %s of %s", verb, reply.ID, render.Target(request.Target))
	a.printNotes(reply)
	return reply, nil
}

func (a *app) printNotes(reply wire.Reply) {
	for _, note := range reply.Notes {
		render.Linef(a.stderr, "%s", note)
	}
}

var errShortchanged = errors.New("that drain is complete, but another command had switched off a gate that this one waits for")

// follow shows a drain to its end, and prints the verdict. It returns nil only if the drain is complete.
func (a *app) follow(ctx context.Context, s *session, request wire.Request, reply wire.Reply, progress render.Progress) error {
	patience := ctx
	if request.Timeout > 0 {
		limit := time.Duration(request.Timeout)
		if !reply.Joined {
			limit += 10 * time.Second // the deadline ends the drain itself, unless the service is gone
		}
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	if s.engine == nil {
		var told string
		stop, err := remote.HearOfFaults(s.conn, func(fault error) {
			if fault.Error() != told {
				told = fault.Error()
				a.log.Warn().Msgf("drain %s cannot go on until allclear serve can write to its log again: %q", reply.ID, told)
			}
		})
		if err != nil {
			return err
		}
		defer stop()
	}
	unreadable := false
	verdict, err := s.attend(patience, reply.ID, func(j *journal.Journal, fault error) {
		if len(j.Log) == 0 || unreadable && fault != nil {
			return
		}
		verdict := j.Drain.Verdict()
		unreadable = fault != nil
		if unreadable {
			verdict.Blockers = append(verdict.Blockers, events.Blocker{Reason: events.ReasonStaleView, Message: "the log cannot be read: " + fault.Error()})
		}
		progress.Update(verdict)
	})
	progress.Close()
	switch {
	case errors.Is(context.Cause(ctx), roll.ErrOvertaken):
		return roll.ErrOvertaken
	case ctx.Err() != nil && !verdict.State.Ended():
		render.Linef(a.stderr, "detached from drain %s; the same command resumes it, and allclear cancel ends it", reply.ID)
		return exitInterrupted
	case err != nil && patience.Err() == nil, verdict.ID == "":
		return errors.Join(err, patience.Err())
	case reply.Shortchanged(verdict):
		return errShortchanged
	}
	if err := a.printVerdict(verdict); err != nil {
		return err
	}
	if !verdict.State.Ended() {
		if !verdict.Deadline.IsZero() && time.Now().After(verdict.Deadline) {
			render.Linef(a.stderr, "drain %s is past its deadline, and nothing has ended it: allclear serve is down, or cannot write to its log", reply.ID)
		}
		return exitTimedOut
	}
	return exitFor(verdict.State)
}

func (a *app) printVerdict(verdict events.Verdict) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.output == formatJSON {
		render.Verdict(a.stderr, verdict, time.Now())
		return render.JSON(a.stdout, verdict)
	}
	render.Verdict(a.stdout, verdict, time.Now())
	return nil
}
