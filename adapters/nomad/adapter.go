// Package nomad watches and drains Nomad targets. It serves allclear's own commands; programs use
// package client.
//
// Nomad's event stream skips changes and reports no deletions. So it is only a cue to read again, and each
// drain also reads once a second.
package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/adapters/internal/ceiling"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const (
	contactTimeout = 5 * time.Second
	requestTimeout = 15 * time.Second
)

// Adapter is one region of one Nomad cluster.
type Adapter struct {
	client *api.Client
	// direct is not under the ceiling, and is for reaching clients.
	direct      *api.Client
	ceiling     *ceiling.Ceiling
	region      string
	stream      eventStream
	serverClock serverClock
	rehearsed   atomic.Pointer[rehearsed]
}

// New makes no request.
func New(config *api.Config) (*Adapter, error) {
	direct, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("the Nomad settings: %w", err)
	}
	a := &Adapter{direct: direct, ceiling: ceiling.New(), region: config.Region}
	paced := *config
	paced.HttpClient = &http.Client{Transport: a.ceiling.Wrap(connections{direct, &a.serverClock})}
	a.client, err = api.NewClient(&paced)
	if err != nil {
		return nil, fmt.Errorf("the Nomad settings: %w", err)
	}
	return a, nil
}

// connections lends out those of a client, which alone knows how to make them from Nomad's settings.
type connections struct {
	client *api.Client
	clock  *serverClock
}

func (c connections) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.client.Raw().Do(request)
	if failure, is := errors.AsType[*url.Error](err); is {
		return nil, failure.Err
	}
	if err != nil {
		return nil, err
	}
	c.clock.observe(response)
	return response, nil
}

// LimitRequests sets the most that the servers are sent in a second. The number must be positive.
func (a *Adapter) LimitRequests(perSecond int) { a.ceiling.Limit(perSecond) }

// Endpoint implements port.Cluster.
func (a *Adapter) Endpoint() string { return wire.Digest(a.client.Address(), a.region) }

// Identity implements port.Cluster, with the IDs of the region's servers. Nomad's API has no
// cluster ID, and servers are replaced one at a time.
func (a *Adapter) Identity(ctx context.Context) ([]string, error) {
	ctx, cancel := pace.Within(ctx, contactTimeout)
	defer cancel()
	var members api.ServerMembers
	_, err := a.client.Raw().Query("/v1/agent/members", &members, query(ctx, ""))
	if forbidden(err) {
		return nil, nil
	}
	if err != nil {
		return nil, a.explain(err)
	}
	region := cmp.Or(a.region, members.ServerRegion)
	var ids []string
	for _, member := range members.Members {
		if member.Tags["region"] == region && member.Tags["id"] != "" {
			ids = append(ids, member.Tags["id"])
		}
	}
	return ids, nil
}

// Caller implements port.Identified, with the token's name or the ID that Nomad's audit log has for it.
func (a *Adapter) Caller(ctx context.Context) string {
	ctx, cancel := pace.Within(ctx, contactTimeout)
	defer cancel()
	token, _, err := a.client.ACLTokens().Self(query(ctx, ""))
	if err != nil || token == nil {
		return ""
	}
	return cmp.Or(token.Name, token.AccessorID)
}

// Resolve implements port.Cluster.
func (a *Adapter) Resolve(ctx context.Context, target events.Target) (port.Resolved, error) {
	ctx, cancel := pace.Within(ctx, contactTimeout)
	defer cancel()
	resolve := a.resolveJob
	if target.Kind == events.KindNomadNode {
		resolve = a.resolveNode
	}
	resolved, err := resolve(ctx, target)
	return resolved, a.explain(err)
}

// Attach implements port.Cluster.
func (a *Adapter) Attach(memory fsm.Memory, sink port.Sink) (port.Observer, port.Actor, error) {
	o := newObserver(a, memory, sink)
	return o, newActor(o), nil
}

// Forecast implements port.Cluster.
func (a *Adapter) Forecast(ctx context.Context, target port.Resolved, policy events.Policy) (wire.Forecast, error) {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	forecast := wire.NewForecast(target.Target)
	if !policy.Act {
		return forecast, nil
	}
	opened := events.Opened{Target: target.Target, UID: target.UID, Terms: events.Terms{Policy: policy}}
	err := a.forecast(ctx, opened, &forecast)
	return forecast, a.explain(err)
}
