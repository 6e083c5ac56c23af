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
	patience, cancel := withTimeout(ctx, request, reply)
	defer cancel()
	if s.engine == nil {
		stop, err := a.warnOfWriteFaults(s, reply.ID)
		if err != nil {
			return err
		}
		defer stop()
	}
	verdict, err := s.attend(patience, reply.ID, showOn(progress))
	progress.Close()
	failed := err != nil && patience.Err() == nil
	switch {
	case errors.Is(context.Cause(ctx), roll.ErrOvertaken):
		return roll.ErrOvertaken
	case ctx.Err() != nil && !verdict.State.Ended():
		render.Linef(a.stderr, "detached from drain %s; the same command resumes it, and allclear cancel ends it", reply.ID)
		return exitInterrupted
	case failed || verdict.ID == "":
		return errors.Join(err, patience.Err())
	case reply.Shortchanged(verdict):
		return errShortchanged
	}
	return a.conclude(verdict)
}

// withTimeout limits how long the command follows the drain.
func withTimeout(ctx context.Context, request wire.Request, reply wire.Reply) (context.Context, context.CancelFunc) {
	if request.Timeout <= 0 {
		return ctx, func() {}
	}
	limit := time.Duration(request.Timeout)
	if !reply.Joined {
		limit += 10 * time.Second // the deadline ends the drain itself, unless the service is gone
	}
	return context.WithTimeout(ctx, limit)
}

func (a *app) warnOfWriteFaults(s *session, id string) (stop func(), _ error) {
	var told string
	return remote.HearOfFaults(s.conn, func(fault error) {
		if fault.Error() != told {
			told = fault.Error()
			a.log.Warn().Msgf("drain %s cannot go on until allclear serve can write to its log again: %q", id, told)
		}
	})
}

// showOn returns a function that shows each change of a drain, and the first fault of each outage of its log.
func showOn(progress render.Progress) func(*journal.Journal, error) {
	var unreadable bool
	return func(j *journal.Journal, fault error) {
		shownAlready := unreadable && fault != nil
		if len(j.Log) == 0 || shownAlready {
			return
		}
		verdict := j.Drain.Verdict()
		unreadable = fault != nil
		if unreadable {
			verdict.Blockers = append(verdict.Blockers, events.Blocker{Reason: events.ReasonStaleView, Message: "the log cannot be read: " + fault.Error()})
		}
		progress.Update(verdict)
	}
}

// conclude prints the last verdict, and returns its exit code. One that is still open has outlasted --timeout.
func (a *app) conclude(verdict events.Verdict) error {
	if err := a.printVerdict(verdict); err != nil {
		return err
	}
	if verdict.State.Ended() {
		return exitFor(verdict.State)
	}
	if !verdict.Deadline.IsZero() && time.Now().After(verdict.Deadline) {
		render.Linef(a.stderr, "drain %s is past its deadline, and nothing has ended it: allclear serve is down, or cannot write to its log", verdict.ID)
	}
	return exitTimedOut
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
