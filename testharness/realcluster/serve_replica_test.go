//go:build realcluster

package realcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// replica is one serve process, which can be started again on the same data folder.
type replica struct {
	*process
	user  allclear
	http  string
	flags []string
}

// noticed is a verdict with the fields that the service adds.
type noticed struct {
	verdict
	Cluster string `json:"cluster"`
	Tool    string `json:"tool"`
}

// newReplica prepares a replica. Number 0 has the addresses that connect and subscribe use.
func newReplica(user allclear, number int, flags ...string) *replica {
	address := fmt.Sprintf("127.0.0.1:%d", 18080+number)
	listen := fmt.Sprintf("127.0.0.1:%d", 14222+number)
	return &replica{user: user, http: address, flags: append([]string{"serve", "--listen", listen, "--http", address}, flags...)}
}

// startService starts a lone replica with an embedded NATS server.
func startService(t *testing.T, flags ...string) *replica {
	t.Helper()
	return newReplica(newAllclear(t), 0, flags...).launch(t)
}

func (r *replica) launch(t *testing.T) *replica {
	t.Helper()
	r.process = r.user.start(t, r.flags...)
	r.awaitReady(t)
	return r
}

func (r *replica) awaitReady(t *testing.T) {
	t.Helper()
	await(t, "the replica to be ready", func() bool { _, ok := r.get(t, "/readyz"); return ok })
}

func (r *replica) stop(t *testing.T, signal syscall.Signal) {
	t.Helper()
	r.signal(t, signal)
	await(t, "the replica to exit", r.exited)
}

// get reports whether the answer was 200. The replica must not have exited.
func (r *replica) get(t *testing.T, path string) ([]byte, bool) {
	t.Helper()
	if r.exited() {
		t.Fatal("the service exited")
	}
	client := http.Client{Timeout: patience}
	response, err := client.Get("http://" + r.http + path)
	if err != nil {
		return nil, false
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return body, err == nil && response.StatusCode == http.StatusOK
}

var actingMetric = regexp.MustCompile(`(?m)^allclear_acting\{.*\} 1$`)

func (r *replica) acting(t *testing.T) bool {
	t.Helper()
	metrics, _ := r.get(t, "/metrics")
	return actingMetric.Match(metrics)
}

// drains lists a target's drains, oldest first.
func (r *replica) drains(t *testing.T, name string) []noticed {
	t.Helper()
	var all []noticed
	await(t, "the list of drains", func() bool {
		body, ok := r.get(t, "/v1/drains?limit=1000")
		if ok {
			must(t, json.Unmarshal(body, &all))
		}
		return ok
	})
	all = slices.DeleteFunc(all, func(v noticed) bool { return v.Target.Name != name })
	slices.SortFunc(all, func(a, b noticed) int { return a.StartedAt.Compare(b.StartedAt) })
	return all
}

// shows waits until a target's nth drain, counted from 1, meets the condition. It must not end otherwise.
func (r *replica) shows(t *testing.T, name string, nth int, what string, holds func(verdict) bool) noticed {
	t.Helper()
	var all []noticed
	met := false
	defer func() {
		if !met {
			t.Logf("drains of %s: %+v", name, all)
		}
	}()
	await(t, fmt.Sprintf("drain %d of %s to show %s", nth, name, what), func() bool {
		if all = r.drains(t, name); len(all) < nth {
			return false
		}
		v := all[nth-1].verdict
		if met = holds(v); !met && !v.open() {
			t.Fatalf("drain %d of %s ended %s while the test waited for %s", nth, name, v.State, what)
		}
		return met
	})
	return all[nth-1]
}

func (r *replica) reports(t *testing.T, name string, nth int, uid, status string) noticed {
	t.Helper()
	return r.shows(t, name, nth, "a workload "+status, func(v verdict) bool { return v.open() && v.workload(uid).Status == status })
}

func (r *replica) completes(t *testing.T, name string, nth int) noticed {
	t.Helper()
	return r.shows(t, name, nth, "complete", func(v verdict) bool { return v.State == "complete" })
}

// requireAnnounced requires that the stream DRAIN holds just those drains of a target, in order, each once.
func requireAnnounced(t *testing.T, conn *nats.Conn, drains ...noticed) {
	t.Helper()
	js, err := jetstream.New(conn)
	must(t, err)
	var want, got []string
	for _, v := range drains {
		want = append(want, v.ID)
	}
	read := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		stream, err := js.Stream(ctx, "DRAIN")
		if err != nil {
			return err
		}
		got = nil
		for sequence := range stream.CachedInfo().State.LastSeq {
			message, err := stream.GetMsg(ctx, sequence+1)
			if err != nil {
				return err
			}
			if message.Subject == drains[0].Subject {
				got = append(got, parseVerdict(t, message.Data).ID)
			}
		}
		return nil
	}
	await(t, "the announcements", func() bool { return read() == nil && len(got) >= len(want) })
	if !slices.Equal(got, want) {
		t.Errorf("announced on %s: %v, want %v", drains[0].Subject, got, want)
	}
}
