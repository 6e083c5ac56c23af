package pace

import (
	"math/rand/v2"
	"sync"
	"time"
)

// BackOff returns the pause after so many failures in a row: 100 ms, doubling up to the limit, less up
// to a quarter at random, so that those who failed together do not try again together.
func BackOff(failures int, limit time.Duration) time.Duration {
	pause := min(100*time.Millisecond<<min(failures, 16), limit)
	return pause - rand.N(pause/4+1)
}

// Retries gives each key of a client-go work queue its own BackOff.
type Retries struct {
	limit    time.Duration
	mu       sync.Mutex
	failures map[string]int
}

// NewRetries returns Retries whose pauses grow to the limit.
func NewRetries(limit time.Duration) *Retries {
	return &Retries{limit: limit, failures: map[string]int{}}
}

// When counts a failure, and returns the pause that follows it.
func (r *Retries) When(key string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	pause := BackOff(r.failures[key], r.limit)
	r.failures[key]++
	return pause
}

// Forget follows a success.
func (r *Retries) Forget(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.failures, key)
}

// NumRequeues returns the failures in a row.
func (r *Retries) NumRequeues(key string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failures[key]
}
