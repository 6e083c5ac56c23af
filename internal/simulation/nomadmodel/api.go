package nomadmodel

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// The rights that Deny knows. Each is the start of a path.
const (
	RightAgent   = "agent"
	RightStats   = "client"
	RightVolumes = "volume"
)

// refusal is an answer other than 200.
type refusal struct {
	status int
	text   string
}

var (
	notFound = refusal{http.StatusNotFound, "not found"}
	nothing  = json.RawMessage("{}")
)

// ServeHTTP is Nomad's HTTP API, without ACLs.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	path := append(strings.Split(strings.TrimPrefix(request.URL.Path, "/v1/"), "/"), "", "")
	switch path[0] {
	case "event":
		c.serveEvents(w, request)
		return
	case "nodes":
		c.awaitNodes(request)
	case RightStats:
		if c.hangs(request.URL.Query().Get("node_id")) {
			<-request.Context().Done()
			return
		}
	}
	defer c.Locked()()
	answer := c.serve(request, path)
	if refused, is := answer.(refusal); is {
		http.Error(w, refused.text, refused.status)
		return
	}
	w.Header().Set("X-Nomad-Index", strconv.FormatUint(c.index, 10))
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	w.Header().Set("X-Nomad-LastContact", "0")
	_ = json.NewEncoder(w).Encode(answer) // a client that has gone needs no answer
}

// serve returns a refusal, or what to encode.
func (c *Cluster) serve(request *http.Request, path []string) any {
	switch {
	case c.Denied(path[0]):
		return refusal{http.StatusForbidden, "Permission denied"}
	case path[0] == "acl":
		return refusal{http.StatusBadRequest, "ACL support disabled"}
	case path[0] == RightAgent && path[1] == "self":
		return c.serveClient(strings.TrimSuffix(request.URL.Host, clientDomain))
	case path[0] == RightAgent:
		return json.RawMessage(`{"ServerRegion":"global","Members":[{"Tags":{"region":"global","id":"server-1"}}]}`)
	case path[0] == "nodes":
		return c.nodes
	case path[0] == "jobs": // only ever asked for children, which the model lacks
		return []*job{}
	case path[0] == "node":
		return c.serveNode(request, path[1], path[2])
	case path[0] == "job":
		return c.serveJob(request, path[1], path[2])
	case path[0] == RightStats:
		return c.serveStats(request.URL.Query().Get("node_id"))
	case path[0] == "allocation":
		if found := c.records(func(a *alloc) bool { return a.ID == path[1] }); len(found) > 0 {
			return found[0]
		}
	case path[0] == RightVolumes:
		var volume struct{ Allocations []struct{ ID string } }
		for _, a := range c.records(func(a *alloc) bool { return a.JobID == path[2] && a.claimed }) {
			volume.Allocations = append(volume.Allocations, struct{ ID string }{a.ID})
		}
		return volume
	}
	return notFound
}

func (c *Cluster) records(chosen func(*alloc) bool) []*alloc {
	found := []*alloc{}
	for _, a := range c.allocs {
		if !a.collected && chosen(a) {
			found = append(found, a)
		}
	}
	return found
}

func (c *Cluster) node(id string) *node {
	for _, n := range c.nodes {
		if n.ID == id {
			return n
		}
	}
	return nil
}

func (c *Cluster) job(id string) *job {
	for _, j := range c.jobs {
		if j.ID == id {
			return j
		}
	}
	return nil
}

func (c *Cluster) serveNode(request *http.Request, id, part string) any {
	n := c.node(id)
	switch {
	case part == "allocations": // an unknown node has none
		return c.records(func(a *alloc) bool { return a.NodeID == id })
	case n == nil:
		return notFound
	case part == "":
		return n
	}
	var write struct {
		DrainSpec    *drainStrategy
		MarkEligible bool
		Eligibility  string
		Meta         map[string]string
	}
	switch err := json.NewDecoder(request.Body).Decode(&write); {
	case err != nil:
		return refusal{http.StatusBadRequest, err.Error()}
	case write.DrainSpec != nil:
		c.Report(request.Context(), model.Change{Kind: "close"})
		c.startDrain(n, *write.DrainSpec, write.Meta)
	case write.MarkEligible || write.Eligibility == "eligible":
		c.Report(request.Context(), model.Change{Kind: "restore"})
		c.reopen(n)
	default:
		c.Report(request.Context(), model.Change{Kind: "halt"})
		c.endDrain(n, "canceled")
	}
	return nothing
}

func (c *Cluster) serveJob(request *http.Request, id, part string) any {
	j := c.job(id)
	switch {
	case part == "allocations":
		return stubs(c.records(func(a *alloc) bool { return a.JobID == id }))
	case part == "evaluations":
		return c.evaluations(j)
	case part == "plan":
		return c.plan(request, j)
	case j == nil:
		return notFound
	case part == "revert":
		c.Report(request.Context(), model.Change{Kind: "restore"})
		c.setStopped(j, false)
	case request.Method == http.MethodDelete:
		c.Report(request.Context(), model.Change{Kind: "close"})
		c.setStopped(j, true)
	default:
		return j
	}
	return nothing
}

// stubs leaves out the job, as Nomad's lists do.
func stubs(allocs []*alloc) []alloc {
	list := make([]alloc, len(allocs))
	for i, a := range allocs {
		list[i] = *a
		list[i].Job = nil
	}
	return list
}

// hangs reports whether the servers still wait for a client that will not answer.
func (c *Cluster) hangs(id string) bool {
	defer c.Locked()()
	m := c.Machines[id]
	return m != nil && !m.Responsive() && !m.Unreachable && !c.Denied(RightStats)
}

func (c *Cluster) serveStats(id string) any {
	m := c.Machines[id]
	if m == nil || !m.Responsive() {
		return refusal{http.StatusNotFound, "No path to node"}
	}
	return struct{ Timestamp, Uptime int64 }{time.Now().UnixNano(), int64(time.Since(m.BootedAt) / time.Second)}
}

// serveClient answers at a client's own address.
func (c *Cluster) serveClient(id string) any {
	if m := c.Machines[id]; m == nil || !m.Responsive() {
		return refusal{http.StatusBadGateway, "no answer"}
	}
	return json.RawMessage(fmt.Sprintf(`{"config":{"Client":{"MaxKillTimeout":%q}},"stats":{"client":{"node_id":%q}}}`, maxKillTimeout, id))
}

// awaitNodes is a blocking query.
func (c *Cluster) awaitNodes(request *http.Request) {
	query := request.URL.Query()
	index, _ := strconv.ParseUint(query.Get("index"), 10, 64)
	wait, _ := time.ParseDuration(query.Get("wait"))
	ctx, cancel := context.WithTimeout(request.Context(), wait)
	defer cancel()
	for ctx.Err() == nil {
		c.Lock()
		changed := max(c.nodes[0].ModifyIndex, c.nodes[1].ModifyIndex) > index
		wake := c.wake
		c.Unlock()
		if changed {
			return
		}
		select {
		case <-wake:
		case <-ctx.Done():
		}
	}
}

func (c *Cluster) serveEvents(w http.ResponseWriter, request *http.Request) {
	_ = http.NewResponseController(w).Flush()
	c.Lock()
	sent := len(c.events)
	c.Unlock()
	for request.Context().Err() == nil {
		c.Lock()
		batch := struct {
			Index  uint64
			Events []event
		}{c.index, c.events[sent:]}
		wake := c.wake
		c.Unlock()
		sent += len(batch.Events)
		if len(batch.Events) > 0 {
			_ = json.NewEncoder(w).Encode(batch)
			_ = http.NewResponseController(w).Flush()
		}
		select {
		case <-wake:
		case <-request.Context().Done():
		}
	}
}
