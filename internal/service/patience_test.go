package service

import (
	"context"
	"errors"
	"testing"
)

func TestASlowRequestIsMadeOnceAndDroppedIfItsCallerLeaves(t *testing.T) {
	f := start(t, withUsers())
	answered := make(chan error)
	stays := f.as(t, "request")
	go func() { _, err := stays.Open(t.Context(), node("slow")); answered <- err }()
	<-slowResolves

	var abandoned []context.Context
	for _, user := range []string{"request", "write"} { // in an account of its own, and in the service's
		ctx, leave := context.WithCancel(t.Context())
		go func() { abandoned = append(abandoned, <-slowResolves); leave() }()
		if _, err := f.as(t, user).Open(ctx, node("slow")); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
	for _, work := range abandoned {
		select {
		case <-work.Done():
		case <-answered:
			t.Fatal("work went on after its caller had left")
		}
	}
	if must(t, <-answered); len(slowResolves) > 0 {
		t.Fatal("a request was made again")
	}
}
