// Package ceiling paces the requests to one cluster.
package ceiling

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/internal/core/pace"
)

const (
	// requestsAtOnce keeps a backlog here, where it is ordered, and not in connections, where it times out.
	requestsAtOnce = 64
	// maxHoldOffSeconds keeps one odd answer from blinding every drain for long.
	maxHoldOffSeconds = 60
)

// Ceiling paces all requests to one API server.
type Ceiling struct {
	*pace.Limiter
	answeredAt atomic.Pointer[time.Time]
}

// New returns one that has no limit on the rate.
func New() *Ceiling {
	c := &Ceiling{Limiter: pace.NewLimiter(requestsAtOnce)}
	c.answeredAt.Store(&time.Time{})
	return c
}

// Quiet returns for how long the server has answered no request.
func (c *Ceiling) Quiet() time.Duration { return time.Since(*c.answeredAt.Load()) }

// Wrap puts a transport under the ceiling.
func (c *Ceiling) Wrap(next http.RoundTripper) http.RoundTripper { return paced{c, next} }

type paced struct {
	ceiling *Ceiling
	next    http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the connections.
func (p paced) WrappedRoundTripper() http.RoundTripper { return p.next }

func (p paced) RoundTrip(request *http.Request) (*http.Response, error) {
	done, err := p.ceiling.Take(request.Context())
	if err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	defer done()
	response, err := p.next.RoundTrip(request)
	if err != nil {
		return nil, cmp.Or(request.Context().Err(), err)
	}
	p.ceiling.answeredAt.Store(new(time.Now()))
	if shedsLoad(response) {
		p.ceiling.HoldOff(retryAfter(response))
	}
	return response, nil
}

// shedsLoad goes by the plain text in which both orchestrators do so. A 429 with a Status is about one object, such as a spent budget.
func shedsLoad(response *http.Response) bool {
	return response.StatusCode == http.StatusTooManyRequests && strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain")
}

func retryAfter(response *http.Response) time.Duration {
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	seconds = min(max(seconds, 1), maxHoldOffSeconds)
	return time.Duration(seconds) * time.Second
}
