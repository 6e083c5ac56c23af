package simulation

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

var errNoRoute = errors.New("no route to host")

// processKey tells the oracle whose request it is.
type processKey struct{}

// RoundTrip carries a process's requests to the cluster.
func (p *process) RoundTrip(request *http.Request) (*http.Response, error) {
	// No program can guard against a freeze between its last look at the log and its write, so a write
	// that has begun goes out. Its answer waits.
	if request.Method == http.MethodGet {
		if err := p.awake(); err != nil {
			return nil, err
		}
	}
	link, err := p.connected(request.Context())
	if rolls := p.world.rolls; rolls != nil && errors.Is(err, errNoRoute) {
		rolls.metOutage(p)
	}
	if err != nil {
		return nil, err
	}
	model.Sleep(request.Context(), p.latency)
	if err := cmp.Or(link.Err(), request.Context().Err()); err != nil {
		return nil, err
	}
	request = request.WithContext(context.WithValue(request.Context(), processKey{}, p))
	response, err := model.Transport{Handler: p.world.cluster}.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	model.Sleep(request.Context(), p.latency)
	err = cmp.Or(p.awake(), request.Context().Err())
	if err == nil && link.Err() != nil {
		err = errNoRoute // the request has had its effect
	}
	if err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	if body := response.Body; model.IsStream(request) {
		context.AfterFunc(link, func() { _ = body.Close() })
		response.Body = stream{body, p}
	}
	return response, nil
}

func (p *process) connected(ctx context.Context) (link context.Context, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().Before(p.cutOffUntil) {
		return nil, errNoRoute
	}
	return p.link, ctx.Err()
}

// stream delivers nothing to a frozen process.
type stream struct {
	io.ReadCloser
	process *process
}

func (s stream) Read(data []byte) (int, error) {
	n, err := s.ReadCloser.Read(data)
	return n, cmp.Or(s.process.awake(), err)
}
