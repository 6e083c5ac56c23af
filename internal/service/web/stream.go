package web

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	streamBuffer    = 4096
	streamKeepAlive = 15 * time.Second
)

// stream sends each announcement as a server-sent event. Like a plain subscription, it has no memory.
func (a *api) stream(w http.ResponseWriter, r *http.Request) {
	messages := make(chan *nats.Msg, streamBuffer)
	subscription, err := a.conn.ChanSubscribe("drain.>", messages)
	if err != nil {
		fail(w, err)
		return
	}
	defer func() { _ = subscription.Unsubscribe() }()
	if err := a.conn.FlushTimeout(streamKeepAlive); err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	control := http.NewResponseController(w)
	text := ": connected\n\n"
	for {
		_ = control.SetWriteDeadline(time.Now().Add(streamKeepAlive))
		// A reader that has missed something is cut off, so that it knows.
		if dropped, _ := subscription.Dropped(); dropped > 0 {
			return
		}
		if _, err := fmt.Fprint(w, text); err != nil || control.Flush() != nil {
			return
		}
		select {
		case <-r.Context().Done():
			return
		case <-time.After(streamKeepAlive):
			text = ": alive\n\n"
		case msg := <-messages:
			text = serverSentEvent(msg.Data)
		}
	}
}

// serverSentEvent is empty for a message that is not JSON.
func serverSentEvent(data []byte) string {
	var line bytes.Buffer
	if err := json.Compact(&line, data); err != nil {
		return ""
	}
	return "data: " + line.String() + "\n\n"
}
