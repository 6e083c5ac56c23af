package nomad

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/internal/pace"
)

// hub shares one event stream among a cluster's watchers. An event is only a cue to read: the stream
// skips what has left its buffer and says nothing of deletions, so it is never trusted for facts.
type hub struct {
	mu        sync.Mutex
	listeners map[*listener]bool
	stop      context.CancelFunc
}

// listener is told the node and job IDs that a change concerns, or none if events may have been missed.
type listener func(keys []string)

func (h *hub) subscribe(client *api.Client, l listener) (unsubscribe func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.listeners) == 0 {
		var ctx context.Context
		ctx, h.stop = context.WithCancel(context.Background())
		h.listeners = map[*listener]bool{}
		go h.run(ctx, client)
	}
	h.listeners[&l] = true
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if delete(h.listeners, &l); len(h.listeners) == 0 {
			h.stop()
		}
	}
}

func (h *hub) tell(keys []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for l := range h.listeners {
		(*l)(keys)
	}
}

func (h *hub) run(ctx context.Context, client *api.Client) {
	topics := map[api.Topic][]string{api.TopicAllocation: {"*"}, api.TopicJob: {"*"}, api.TopicNode: {"*"}}
	for failures := 0; ctx.Err() == nil; failures++ {
		stream, err := client.EventStream().Stream(ctx, topics, 0, query(ctx, api.AllNamespacesNamespace))
		if forbidden(err) {
			delete(topics, api.TopicNode) // a job's token need not read nodes
		}
		if err == nil {
			h.tell(nil)
			for batch := range stream {
				for _, event := range batch.Events {
					failures = 0
					h.tell(slices.Concat([]string{event.Key, nodeOf(event)}, event.FilterKeys))
				}
			}
		}
		pace.Pause(ctx, pace.BackOff(failures, 5*time.Second))
	}
}

func nodeOf(event api.Event) string {
	alloc, _ := event.Payload["Allocation"].(map[string]any)
	node, _ := alloc["NodeID"].(string)
	return node
}
