package nomad

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/internal/core/pace"
)

const maxStreamPause = 5 * time.Second

// eventStream shares one of Nomad's event streams among a cluster's observers. An event is only a cue to read: the stream
// skips what has left its buffer and says nothing of deletions, so it is never trusted for facts.
type eventStream struct {
	mu        sync.Mutex
	listeners map[*listener]bool
	stop      context.CancelFunc
}

// listener is told the node and job IDs that a change concerns, or none if events may have been missed.
type listener func(keys []string)

func (s *eventStream) subscribe(client *api.Client, l listener) (unsubscribe func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.listeners) == 0 {
		ctx, stop := context.WithCancel(context.Background())
		s.stop = stop
		s.listeners = map[*listener]bool{}
		go s.run(ctx, client)
	}
	s.listeners[&l] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners, &l)
		if len(s.listeners) == 0 {
			s.stop()
		}
	}
}

func (s *eventStream) tell(keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.listeners {
		(*l)(keys)
	}
}

func (s *eventStream) run(ctx context.Context, client *api.Client) {
	topics := map[api.Topic][]string{api.TopicAllocation: {"*"}, api.TopicJob: {"*"}, api.TopicNode: {"*"}}
	for failures := 0; ctx.Err() == nil; failures++ {
		delivered, err := s.follow(ctx, client, topics)
		if delivered {
			failures = 0
		}
		if forbidden(err) {
			delete(topics, api.TopicNode) // a job's token need not read nodes
		}
		pace.Pause(ctx, pace.BackOff(failures, maxStreamPause))
	}
}

// follow passes one connection's events on until it ends, and reports whether there were any.
func (s *eventStream) follow(ctx context.Context, client *api.Client, topics map[api.Topic][]string) (delivered bool, err error) {
	stream, err := client.EventStream().Stream(ctx, topics, 0, query(ctx, api.AllNamespacesNamespace))
	if err != nil {
		return false, err
	}
	s.tell(nil)
	for batch := range stream {
		for _, event := range batch.Events {
			delivered = true
			s.tell(slices.Concat([]string{event.Key, nodeOf(event)}, event.FilterKeys))
		}
	}
	return delivered, nil
}

func nodeOf(event api.Event) string {
	alloc, _ := event.Payload["Allocation"].(map[string]any)
	node, _ := alloc["NodeID"].(string)
	return node
}
