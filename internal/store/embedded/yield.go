package embedded

import (
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A service must own its folder, since it listens for clients. It holds a second lock, the claim, from before it starts
// until it ends. A command that owns the folder then hands it over, and goes on as a client.

const claimPoll = 200 * time.Millisecond

// isClaimedByAnother reports whether a service runs in another process, or waits to. The caller holds mu.
func (f *Folder) isClaimedByAnother() bool {
	if f.claim.Locked() {
		return false
	}
	free, err := f.claim.TryRLock()
	if free {
		_ = f.claim.Unlock() // it is only a look
	}
	return err == nil && !free
}

// stakeClaim reports whether this process has the claim.
func (f *Folder) stakeClaim() (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.claim.TryLock()
}

// yieldToAService returns once the server has stopped.
func (f *Folder) yieldToAService(running *server.Server) {
	for running.Running() {
		time.Sleep(claimPoll)
		f.mu.Lock()
		if f.server == running && f.isClaimedByAnother() {
			f.stopServing()
			_ = f.lock.Unlock()
		}
		f.mu.Unlock()
	}
}
