package main

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
)

// listener is a plain NATS subscriber to the service's announcements.
type listener struct {
	conn *nats.Conn

	mu    sync.Mutex
	heard map[string]announcement // the first on each subject
}

type announcement struct {
	at   time.Time
	body []byte
}

func listen() (*listener, error) {
	conn, err := nats.Connect(natsURL)
	if err != nil {
		return nil, err
	}
	l := &listener{conn: conn, heard: map[string]announcement{}}
	if _, err := conn.Subscribe("drain.>", func(msg *nats.Msg) {
		at := time.Now()
		l.mu.Lock()
		defer l.mu.Unlock()
		if _, repeated := l.heard[msg.Subject]; !repeated {
			l.heard[msg.Subject] = announcement{at, msg.Data}
		}
	}); err != nil {
		return nil, err
	}
	return l, conn.Flush()
}

// await returns the announcement that a node's drain has entered a state.
func (l *listener) await(ctx context.Context, state events.State, node string) (found announcement, err error) {
	subject := events.Subject(state, "default", events.Target{Kind: events.KindNode, Name: node})
	err = await(ctx, subject, func() (heard bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		found, heard = l.heard[subject]
		return heard
	})
	return found, err
}

// proves reports whether the verdict confirms so many stops, with the kubelet's word.
func (a announcement) proves(pods int) bool {
	var v events.Verdict
	return json.Unmarshal(a.body, &v) == nil && v.Evidence == events.Confirmed && v.NodeChecked && v.Counts.Stopped == pods && v.Counts.Left() == 0
}
