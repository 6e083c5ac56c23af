// Package projectors folds a drain's log into read models: announcements, status, timelines and audit rows.
// It does no I/O, so each model can be rebuilt from the log.
package projectors

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// Announcement is the message that tells subscribers of a change of state.
type Announcement struct {
	Subject string
	// ID is the same whenever one change is announced again.
	ID string
	// Headers are the CloudEvents attributes.
	Headers map[string]string
	Body    []byte
}

// Announce returns the announcement of the decision that is event n of the drain's log.
func Announce(verdict events.Verdict, n int) (Announcement, error) {
	body, err := Summary(verdict)
	return cloudEvent(verdict.Subject, fmt.Sprintf("%s-%d", verdict.ID, n), "drain."+string(verdict.State), verdict.Cluster, verdict.UpdatedAt, body), err
}

func cloudEvent(subject, id, kind, cluster string, at time.Time, body []byte) Announcement {
	return Announcement{Subject: subject, ID: id, Body: body, Headers: map[string]string{
		"ce-specversion":     "1.0",
		"ce-id":              id,
		"ce-type":            "io.allclear." + kind,
		"ce-source":          "/allclear/" + events.Token(cluster),
		"ce-subject":         subject,
		"ce-time":            at.Format(time.RFC3339Nano),
		"ce-datacontenttype": "application/json",
		"content-type":       "application/json",
	}}
}

// Progress returns the announcement of each open state that a log entered, from the event at the index on.
// The drain is the whole log's fold.
func Progress(log []events.Event, drain *fsm.Drain, from int) (announcements []Announcement, err error) {
	for i := from; i < len(log); i++ {
		event := &log[i]
		if !entersOpenState(event) {
			continue
		}
		then := drain
		if i < len(log)-1 {
			then, err = fsm.Fold(log[:i+1])
			if err != nil {
				return nil, err
			}
		}
		announcement, err := Announce(then.Verdict(), event.N)
		if err != nil {
			return nil, err
		}
		announcements = append(announcements, announcement)
	}
	return announcements, nil
}

func entersOpenState(event *events.Event) bool {
	if event.Type == events.TypeDecision {
		return !event.Decision.State.Ended()
	}
	return event.Type == events.TypeOpened
}

// Outcome returns the announcement of a log that has ended with the verdict.
func Outcome(log []events.Event, verdict events.Verdict) (Announcement, error) {
	for _, event := range slices.Backward(log) {
		if event.Type == events.TypeDecision && event.Decision.State.Ended() {
			verdict.FailedHook = ""
			return Announce(verdict, event.N)
		}
	}
	return Announcement{}, errors.New("the drain has not ended")
}
