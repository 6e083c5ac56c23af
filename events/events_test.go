package events_test

import (
	"bytes"
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/allclear-io/allclear/events"
)

func TestSubject(t *testing.T) {
	for want, target := range map[string]events.Target{
		"drain.complete.default.node.node-1.example.test":    {Kind: events.KindNode, Name: "node-1.example.test"},
		"drain.complete.default.deployment-old.shop.web":     {Kind: events.KindDeployment, Namespace: "shop", Name: "web", Old: true},
		"drain.complete.default.nomad-job.a%2Eb.x%2Fy%20z":   {Kind: events.KindNomadJob, Namespace: "a.b", Name: "x/y z"},
		"drain.complete.default.node.%2Ea%2E%2Eb.%2A.%3E%2E": {Kind: events.KindNode, Name: ".a..b.*.>."},
	} {
		if got := events.Subject(events.Complete, "default", target); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzSubject(f *testing.F) {
	f.Add("prod.eu", "a..b.* >\r\n%2E")
	f.Fuzz(func(t *testing.T, cluster, name string) {
		subject := events.Subject(events.Complete, cluster, events.Target{Kind: events.KindNode, Name: name})
		tokens := strings.SplitN(subject, ".", 5)
		if !server.IsValidLiteralSubject(subject) || len(tokens) != 5 || tokens[3] != "node" {
			t.Fatalf("%q is not a literal subject of a node", subject)
		}
		if decoded, _ := url.PathUnescape(tokens[4]); decoded != name {
			t.Fatalf("%q decodes to %q, not %q", subject, decoded, name)
		}
	})
}

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]string{
		"x": "node/x", "nodes/x": "node/x", "no/x": "node/x", "Node/x": "node/x", "deployment.apps/x": "deployment/x",
		"sts/x": "statefulset/x", "nomad-job/a/dispatch-1": "nomad-job/a/dispatch-1",
	} {
		if target, err := events.ParseTarget(text); err != nil || target.String() != want {
			t.Errorf("%q: got %v, %v; want %s", text, target, err, want)
		}
	}
	for text, cause := range map[string]string{
		"": "empty", "node/": "empty", "svc/x": "unknown kind", "node/a/b": "slash", "a\x1b[2J": "printable",
		strings.Repeat("x", 513): "longer",
	} {
		if target, err := events.ParseTarget(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, %v; want an error with %q", text, target, err, cause)
		}
	}
}

func FuzzParseTarget(f *testing.F) {
	f.Add("Deploy.v1.apps/web")
	f.Fuzz(func(t *testing.T, text string) {
		if target, err := events.ParseTarget(text); err == nil {
			if again, err := events.ParseTarget(target.String()); again != target {
				t.Fatalf("%v reads back as %v, %v", target, again, err)
			}
		}
	})
}

const (
	opened = `{"v":1,"n":1,"at":"2026-01-01T00:00:00Z","type":"opened","opened":{"id":"d"}}`
	tick   = `{"v":1,"n":2,"at":"2026-01-01T00:00:01Z","type":"tick"}`
)

func TestReadLogTolerates(t *testing.T) {
	log, err := events.ReadLog(strings.NewReader("\ufeff" + opened + "\r\n\r\n  \n" + tick))
	if err != nil || len(log) != 2 {
		t.Fatalf("got %d events, %v", len(log), err)
	}
}

func TestReadLogNamesLineAndCause(t *testing.T) {
	for input, want := range map[string]string{
		"":                                    "empty",
		tick:                                  "line 1: a log begins",
		opened + "\n\n" + tick[:20]:           "line 3: the event is cut short",
		opened + "\nnonsense":                 "line 2: damaged",
		opened + "\n" + tick + "\n" + tick:    "line 3: event 2 stands where event 3",
		opened + "\n" + opened:                "line 2: a second drain",
		opened + "\n" + `{"v":3,"n":"other"}`: "line 2: written by a newer",
		opened + "\n" + strings.Replace(tick, "tick", "workload", 1): "line 2: the workload event's content is missing",
		opened + "\n" + strings.Repeat("x", 2<<20):                   "line 2: longer than 1 MiB",
	} {
		_, err := events.ReadLog(strings.NewReader(input))
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, events.ErrNewerFormat) != strings.Contains(want, "newer") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzReadLog(f *testing.F) {
	f.Add([]byte(opened + "\n" + tick))
	f.Fuzz(func(t *testing.T, input []byte) {
		log, err := events.ReadLog(bytes.NewReader(input))
		var written bytes.Buffer
		if err != nil || events.WriteLog(&written, log) != nil {
			return
		}
		if again, err := events.ReadLog(&written); len(again) != len(log) {
			t.Fatalf("%d events read back as %d: %v", len(log), len(again), err)
		}
	})
}
