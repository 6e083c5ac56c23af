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

	for _, user := range []string{"request", "write"} { // in an account of its own, and in the service's
		ctx, leave := context.WithCancel(t.Context())
		leaves, left := f.as(t, user), make(chan error)
		go func() { _, err := leaves.Open(ctx, node("endless")); left <- err }()
		work := <-slowResolves
		if leave(); !errors.Is(<-left, context.Canceled) {
			t.Fatalf("%s did not leave", user)
		}
		if <-work.Done(); !errors.Is(context.Cause(work), context.Canceled) {
			t.Fatalf("work went on after %s had left, until: %v", user, context.Cause(work))
		}
	}
	if must(t, <-answered); len(slowResolves) > 0 {
		t.Fatal("a request was made again")
	}
}
