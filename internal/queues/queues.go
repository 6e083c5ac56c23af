// Package queues makes client-go's work queues, with the back-off that all of allclear's have.
package queues

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
)

// New returns a queue of keys whose retries start at 100 ms, and double up to the limit.
func New(limit time.Duration) workqueue.TypedRateLimitingInterface[string] {
	return workqueue.NewTypedRateLimitingQueue(jittered{workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, limit)})
}

// jittered keeps items that failed together from being tried again together.
type jittered struct {
	workqueue.TypedRateLimiter[string]
}

func (j jittered) When(item string) time.Duration {
	return wait.Jitter(j.TypedRateLimiter.When(item), 0.25)
}
