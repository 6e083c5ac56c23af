package service

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/adapters/client"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/access"
	"github.com/allclear-io/allclear/internal/service/remote"
)

func withUsers() *Service {
	user := func(right access.Right) access.User {
		return access.User{Name: string(right), Password: string(right + right), Rights: []access.Right{right}}
	}
	reader := user(access.Read)
	reader.Consumers = map[string]access.Consumer{"power-off": {Subject: "drain.complete.>"}}
	return &Service{Users: []access.User{reader, user(access.Request), user(access.Attest), user(access.Write)}}
}

func refused(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("%s: got %v", what, err)
	}
}

func TestEachRightIsRefusedToWhoeverLacksIt(t *testing.T) {
	f, ctx := start(t, withUsers()), t.Context()
	if _, _, err := remote.Dial(f.natsURL); err == nil {
		t.Error("a client with no credentials connected")
	}
	for user, want := range map[string]int{"": http.StatusUnauthorized, "nobody": http.StatusUnauthorized, "read": http.StatusOK} {
		if status, _ := f.get(t, "/metrics", user); status != want {
			t.Errorf("HTTP as %q: %d", user, status)
		}
	}
	for _, user := range []string{"read", "attest"} {
		_, err := f.as(t, user).Open(ctx, node("down"))
		refused(t, "a wait as "+user, err)
	}
	impostor := f.as(t, "request")
	impostor.User = "write"
	_, err := impostor.Open(ctx, node("down"))
	refused(t, "a request in another's name", err)

	drain := node("down")
	drain.Policy.Act = true
	if _, err := f.as(t, "request").Open(ctx, drain); err == nil || !strings.Contains(err.Error(), "--allow-drain") {
		t.Errorf("a drain without --allow-drain: %v", err)
	}
	reply, err := f.as(t, "request").Open(ctx, node("down"))
	must(t, err)
	_, err = f.as(t, "attest").Tell(ctx, wire.Instruction{ID: reply.ID, Cancel: &events.Statement{}})
	refused(t, "a cancellation as attest", err)
	attestation := wire.Instruction{ID: reply.ID, Attest: &events.Statement{By: "someone", Reason: "off"}}
	_, err = f.as(t, "request").Tell(ctx, attestation)
	refused(t, "an attestation as request", err)

	attester := f.as(t, "attest")
	await(t, "the attestation", func() bool { _, err := attester.Tell(ctx, attestation); return err == nil })
	verdict, err := journal.Follow(ctx, f.as(t, "read").Store, reply.ID, func(*journal.Journal, error) {})
	if must(t, err); verdict.By != "request (someone)" || verdict.Attestations[0].By != "attest (someone)" {
		t.Errorf("asked by %q, attested by %v", verdict.By, verdict.Attestations)
	}
}

func TestASubscriberCanForgeNothing(t *testing.T) {
	f := start(t, withUsers())
	first := f.wait(t, f.as(t, "request"), "first")
	victim := f.as(t, "attest").Conn
	heard, err := victim.SubscribeSync("drain.complete.>")
	must(t, errors.Join(err, victim.Flush()))

	const forged = "drain.complete.default.node.live"
	for _, subject := range []string{
		forged, "allclear.log." + first.ID, "$JS.API.STREAM.DELETE.DRAIN", "$JS.API.STREAM.PURGE.ALLCLEAR_LOG",
		"$JS.API.CONSUMER.CREATE.DRAIN.push", "$KV.ALLCLEAR_STATUS.drain.x",
	} {
		conn := f.as(t, "read").Conn
		must(t, errors.Join(conn.Publish(subject, nil), conn.Flush()))
		refused(t, subject, conn.LastError())
	}
	// A read that is allowed, with its reply aimed at the other subscribers.
	conn := f.as(t, "read").Conn
	own, err := conn.SubscribeSync(forged)
	must(t, err)
	must(t, conn.PublishRequest("$JS.API.DIRECT.GET.KV_ALLCLEAR_STATUS", forged, []byte(`{"last_by_subj":"$KV.ALLCLEAR_STATUS.drain.`+first.ID+`"}`)))
	_, err = own.NextMsg(time.Minute)
	must(t, err)

	second := f.wait(t, f.as(t, "request"), "second")
	if msg, err := heard.NextMsg(time.Minute); err != nil || msg.Subject != second.Subject {
		t.Fatalf("the other subscriber heard %v, %v", msg, err)
	}
}

func TestASubscriberThatWasAwayMissesNothing(t *testing.T) {
	f := start(t, withUsers())
	subscriber, err := client.Connect(client.Config{URL: f.natsURL, Options: []nats.Option{nats.UserInfo("read", "readread")}})
	must(t, err)
	defer subscriber.Close()
	for _, name := range []string{"first", "second"} {
		want := f.wait(t, f.as(t, "request"), name)
		ctx, done := context.WithTimeout(t.Context(), time.Minute)
		var got string
		err := subscriber.Subscribe(ctx, "power-off", "drain.complete.>", func(v events.Verdict) error { got = v.ID; done(); return nil })
		if done(); got != want.ID {
			t.Fatalf("got %q for %s: %v", got, name, err)
		}
	}
}

func TestTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	donor.Close()
	f := startWith(t, withUsers(), &server.Options{TLS: true, TLSConfig: &tls.Config{Certificates: donor.TLS.Certificates}})
	if _, _, err := remote.Dial(f.natsURL, nats.UserInfo("read", "readread")); err == nil {
		t.Error("a client that does not trust the certificate connected")
	}
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	if verdict := f.wait(t, f.as(t, "request", nats.Secure(&tls.Config{RootCAs: roots})), "n"); verdict.State != events.Complete {
		t.Fatal(verdict.State)
	}
}

func TestBadRequestsGetAnErrorAndStallNothing(t *testing.T) {
	f := start(t, &Service{})
	caller := f.as(t, "")
	for body, want := range map[string]string{
		"{":                          "malformed",
		`{"futureGate":true}`:        "unknown field",
		`{"target":{"kind":"node"}}`: "name is empty",
		strings.Repeat(" ", 1<<19):   "the limit is",
	} {
		reply, err := caller.Conn.Request(remote.Subject("_", "default", events.Kubernetes, remote.Observe), []byte(body), time.Minute)
		if must(t, err); !strings.Contains(string(reply.Data), want) {
			t.Errorf("got %s, want %s", reply.Data, want)
		}
	}
	for _, subject := range []string{"allclear.log.garbage", "allclear.open.default.kubernetes.garbage"} {
		_, err := caller.Conn.Request(subject, []byte("garbage"), time.Minute)
		must(t, err)
	}
	if verdict := f.wait(t, caller, "n"); verdict.State != events.Complete {
		t.Fatal(verdict.State)
	}
}
