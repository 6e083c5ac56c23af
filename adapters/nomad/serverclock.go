package nomad

import (
	"net/http"
	"sync/atomic"
	"time"
)

// serverClock tells the age of what the servers have dated, whatever this machine's clock says.
type serverClock struct{ lastAnswer atomic.Pointer[time.Time] }

func (c *serverClock) observe(response *http.Response) {
	if at, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.lastAnswer.Store(&at)
	}
}

// now is the time of the servers' last answer, so it is never ahead of theirs. It is this machine's if no answer had one.
func (c *serverClock) now() time.Time {
	if at := c.lastAnswer.Load(); at != nil {
		return *at
	}
	return time.Now()
}
