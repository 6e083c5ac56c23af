package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func failsWith(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func isUsage(err error) bool { return errors.As(err, new(*wire.UsageError)) }

// subjects returns a function that gives the subject of each request in order. Rights are granted by those.
func (b bus) subjects() (next func() string) {
	conn := b.connect()
	all, err := conn.SubscribeSync("allclear.request.>")
	must(b.t, err)
	must(b.t, conn.Flush())
	return func() string {
		msg, err := all.NextMsg(time.Minute)
		must(b.t, err)
		return msg.Subject
	}
}

func TestRequestsAndTheirAnswers(t *testing.T) {
	b := newBus(t)
	s := newStub()
	s.reply = wire.Reply{ID: "id", Joined: true, Notes: []string{"a note"}, Policy: &events.Policy{Force: true}}
	s.forecast = wire.NewForecast(node.Target)
	s.forecast.AddStop("default/web", "uid")
	s.machines = []wire.Machine{{Target: node.Target, Ready: true, Boot: "boot"}}
	b.serve(s)
	nextSubject := b.subjects()
	c := b.caller("ann")
	arrived := func(method, verb string, sent wire.Request, err error) {
		t.Helper()
		must(t, err)
		call := <-s.calls
		sent.By = "ann (me@host)"
		equal(t, "the method", call.method, method)
		equal(t, "the request", call.request, sent)
		equal(t, "the subject", nextSubject(), "allclear.request.ann.eu%2Eprod.kubernetes."+verb)
	}

	reply, err := c.Open(t.Context(), node)
	arrived("Open", "wait", node, err)
	equal(t, "the reply", reply, s.reply)

	drain := node
	drain.Policy = events.Policy{Act: true, Settle: events.Duration(time.Second)}
	drain.Named = []string{"settle"}
	_, err = c.Open(t.Context(), drain)
	arrived("Open", "drain", drain, err)

	forecast, err := c.Predict(t.Context(), drain)
	arrived("Predict", "check", drain, err)
	equal(t, "the forecast, with its presence", forecast, s.forecast)

	machines, err := c.Machines(t.Context(), node)
	arrived("Machines", "nodes", node, err)
	equal(t, "the machines", machines, s.machines)

	reply, err = c.Restore(t.Context(), node)
	arrived("Restore", "restore", node, err)
	equal(t, "the reply", reply, s.reply)
}

func TestInstructionsAreSignedWithTheirUser(t *testing.T) {
	b := newBus(t)
	s := newStub()
	b.serve(s)
	nextSubject := b.subjects()
	id := b.openDrain()
	verbs := []string{"cancel", "attest", "hook", "hook"}
	instructionsBy := func(by string) []wire.Instruction {
		return []wire.Instruction{
			{ID: id, Cancel: &events.Statement{By: by, Reason: "why"}},
			{ID: id, Attest: &events.Statement{By: by, Reason: "off"}},
			{ID: id, Hook: &events.Hook{By: by, Stage: events.PreDrain}},
			{Taint: &wire.Taint{Node: "n1", Roll: "roll", On: true}},
		}
	}
	for user, signature := range map[string]string{"": "me", "ann.lee": "ann.lee (me)"} {
		for i, sent := range instructionsBy("me") {
			_, err := b.caller(user).Tell(t.Context(), sent)
			must(t, err)
			equal(t, "the instruction", (<-s.calls).instruction, instructionsBy(signature)[i])
			equal(t, "the verb", strings.Split(nextSubject(), ".")[5], verbs[i])
		}
	}
}

func TestErrorsKeepTheirMeaning(t *testing.T) {
	sent := []error{wire.Usagef("give one"), errors.New("the API server is down")}
	for _, cause := range causes {
		sent = append(sent, fmt.Errorf("node/n1: %w", cause))
	}
	for _, fault := range sent {
		t.Run(fault.Error(), func(t *testing.T) {
			b := newBus(t)
			s := newStub()
			s.err = fault
			b.serve(s)
			reply, err := b.caller("").Open(t.Context(), node)
			failsWith(t, err, fault.Error())
			equal(t, "the reply", reply, wire.Reply{})
			equal(t, "a usage error", isUsage(err), isUsage(fault))
			for _, cause := range causes {
				equal(t, cause.Error(), errors.Is(err, cause), errors.Is(fault, cause))
			}
			equal(t, "the calls, since a refusal is not tried again", len(s.calls), 1)
		})
	}
}

// ask sends a body as a client of another release might.
func (b bus) ask(verb Verb, body string) (answer envelope) {
	msg, err := b.connect().Request(Subject(anonymous, events.Token(cluster), events.Kubernetes, verb), []byte(body), time.Minute)
	must(b.t, err)
	must(b.t, json.Unmarshal(msg.Data, &answer))
	return answer
}

func TestBadRequestsNeverReachTheService(t *testing.T) {
	b := newBus(t)
	s := newStub()
	b.serve(s)
	const target = `"target":{"kind":"node","name":"n1"}`
	for _, c := range []struct {
		verb       Verb
		body, want string
	}{
		{Drain, `{`, "malformed request"},
		{Drain, `{` + target + `,"policy":{"newGate":true}}`, `unknown field "newGate"`},
		{Drain, `{"target":{"kind":"nomad-node","name":"n1"}}`, "not one of kubernetes"},
		{Cancel, `{"id":"x","attest":{}}`, "is not a cancel"},
		{"reboot", `{` + target + `}`, "unknown request"},
	} {
		if answer := b.ask(c.verb, c.body); !answer.Usage || !strings.Contains(answer.Error, c.want) {
			t.Errorf("%s %s: got %+v", c.verb, c.body, answer)
		}
	}
	equal(t, "the calls", len(s.calls), 0)

	b.ask(Observe, `{`+target+`,"policy":{"act":true}}`)
	equal(t, "whether a wait acts", (<-s.calls).request.Policy.Act, false)
}

func TestOversizeMessages(t *testing.T) {
	b := newBus(t)
	s := newStub()
	s.reply.Notes = []string{strings.Repeat("x", 2<<20)}
	b.serve(s)
	c := b.caller("")

	large := node
	large.By = strings.Repeat("x", maxRequestBytes)
	_, err := c.Open(t.Context(), large)
	failsWith(t, err, "the limit is 65536")
	equal(t, "a usage error", isUsage(err), true)
	equal(t, "the calls", len(s.calls), 0)

	_, err = c.Open(t.Context(), node)
	failsWith(t, err, "the answer is too large for NATS")
}

func TestAServiceThatHasGone(t *testing.T) {
	b := newBus(t)
	conn := b.connect()
	serving, stop := context.WithCancel(t.Context())
	must(t, Respond(serving, conn, cluster, events.Kubernetes, newStub()))
	c := b.caller("")
	_, err := c.Open(t.Context(), node)
	must(t, err)

	stop()
	for deadline := time.Now().Add(time.Minute); err == nil && time.Now().Before(deadline); {
		_, err = c.Open(t.Context(), node)
	}
	failsWith(t, err, `no allclear serve answers for kubernetes in the cluster "eu.prod"`)
}

func TestAnotherReplicaAnswersForOneThatDies(t *testing.T) {
	b := newBus(t)
	dying := newStub()
	dying.hangs = true
	conn := b.serve(dying)
	c := b.caller("")
	answered := make(chan error)
	go func() {
		_, err := c.Open(t.Context(), node)
		answered <- err
	}()
	<-dying.calls
	conn.Close()

	next := newStub()
	b.serve(next)
	must(t, <-answered)
	equal(t, "the next replica's calls", len(next.calls), 1)
}

func TestACallerThatLeavesWithdrawsItsRequest(t *testing.T) {
	b := newBus(t)
	s := newStub()
	s.hangs = true
	b.serve(s)
	c := b.caller("")
	ctx, leave := context.WithCancel(t.Context())
	left := make(chan error)
	go func() {
		_, err := c.Open(ctx, node)
		left <- err
	}()
	work := (<-s.calls).ctx
	leave()
	equal(t, "whether the call was cancelled", errors.Is(<-left, context.Canceled), true)
	<-work.Done()
	equal(t, "why the work ended", context.Cause(work), context.Canceled)
}

func TestAnOlderServiceStillGivesAForecast(t *testing.T) {
	b := newBus(t)
	older := b.connect()
	_, err := older.Subscribe("allclear.request.>", func(msg *nats.Msg) {
		text := `{"forecast":{"uid":"uid"}}`
		for _, field := range []string{"rehearsal", "glance", "rolls", "defaults"} {
			if strings.Contains(string(msg.Data), `"`+field+`"`) {
				text = `{"usage":true,"error":"malformed request: json: unknown field \"` + field + `\""}`
			}
		}
		_ = msg.Respond([]byte(text))
	})
	must(t, err)
	must(t, older.Flush())
	c := b.caller("")
	for _, request := range []wire.Request{{Target: node.Target, Glance: true}, {Target: node.Target, Rehearsal: &wire.Rehearsal{}}} {
		forecast, err := c.Predict(t.Context(), request)
		must(t, err)
		equal(t, "the UID", forecast.UID, "uid")
	}
	_, err = c.Open(t.Context(), wire.Request{Target: node.Target, Defaults: []string{wire.OptionWaitVolumes}})
	equal(t, "the error for a file's options", fmt.Sprint(err), "the service is too old for a drain's options from a file; upgrade it, or leave --server out")
	equal(t, "whether that is a usage error", errors.As(err, new(*wire.UsageError)), true)
	_, err = c.Admissions(t.Context())
	equal(t, "the error for rolls", err, wire.ErrNoRolls)
	equal(t, "whether it inspects nodes", c.InspectsNodes(t.Context()), false)
}

// echoAuditor answers with parts of the query.
type echoAuditor struct{}

func (echoAuditor) Find(_ context.Context, q wire.Query) ([]string, error) {
	return []string{q.Search}, nil
}

func (echoAuditor) Report(_ context.Context, q wire.Query) (wire.Report, error) {
	return wire.Report{Drains: q.Limit}, nil
}

func TestAudits(t *testing.T) {
	b := newBus(t)
	must(t, RespondToAudits(t.Context(), b.connect(), echoAuditor{}, nil))
	c := b.caller("")
	ids, err := c.Find(t.Context(), wire.Query{Search: "n1"})
	must(t, err)
	equal(t, "the IDs", ids, []string{"n1"})
	report, err := c.Report(t.Context(), wire.Query{Limit: 7})
	must(t, err)
	equal(t, "the drains", report.Drains, 7)
}

func TestARollIsWrittenAndReadBack(t *testing.T) {
	b := newBus(t)
	ctx := t.Context()
	rolls := journal.NewRolls(b.store, cluster)
	conn := b.connect()
	must(t, RespondToAudits(ctx, conn, echoAuditor{}, func(string) *journal.Rolls { return rolls }))
	must(t, RespondToRolls(ctx, conn, cluster, rolls, func() error { return nil }))
	c := b.caller("ann")

	id := journal.NewID(time.Now())
	opening := events.RollFact{
		Format: events.RollFactFormat, N: 1, Roll: id, At: time.Now(), Type: events.RollOpen, Run: "run", By: "me",
		Identity: &events.RollIdentity{ID: id, Name: "patch"}, Terms: &events.RollTerms{AtOnce: 1},
	}
	for i := range 2000 { // more than any other request may hold
		target := events.Target{Kind: events.KindNode, Name: fmt.Sprint("n", i)}
		opening.Targets = append(opening.Targets, events.RollTarget{Target: target, Step: events.StepPending})
	}
	must(t, c.AppendFact(ctx, opening))
	found, err := c.FindRolls(ctx, wire.RollQuery{Like: &events.RollIdentity{Name: "patch"}})
	must(t, err)
	equal(t, "the rolls of that name", len(found), 1)
	page, err := c.RollFacts(ctx, id, 0)
	must(t, err)
	equal(t, "the targets", page.Facts[0].Targets, opening.Targets)
	equal(t, "who opened it", page.Facts[0].By, "ann (me)")

	holds := []fsm.RollHold{{Roll: id, Run: "run", UID: "uid"}}
	must(t, c.Renew(ctx, wire.RollLease{Format: events.RollFactFormat, Roll: id, Run: "run"}))
	must(t, c.Hold(ctx, 0, holds))
	admissions, err := c.Admissions(ctx)
	must(t, err)
	equal(t, "the holds", admissions.Holds, holds)
	equal(t, "the live runs", admissions.Live, []string{"run"})
	equal(t, "whether a stale write conflicts", errors.Is(c.Hold(ctx, 0, nil), wire.ErrConflict), true)
}

func TestAServiceMayRefuseRolls(t *testing.T) {
	b := newBus(t)
	refusal := func() error { return errors.New("it only observes") }
	must(t, RespondToRolls(t.Context(), b.connect(), cluster, journal.NewRolls(b.store, cluster), refusal))
	failsWith(t, b.caller("").Hold(t.Context(), 0, nil), "it only observes")
}

func TestAWriteFaultReachesFollowers(t *testing.T) {
	b := newBus(t)
	follower := b.connect()
	heard := make(chan error, 1)
	stop, err := HearOfFaults(follower, func(fault error) { heard <- fault })
	must(t, err)
	defer stop()
	must(t, follower.Flush())
	TellOfFault(b.connect(), errors.New("the disk is full"))
	failsWith(t, <-heard, "the disk is full")
}

func TestDialNamesItsUserAndNeverItsPassword(t *testing.T) {
	b := newBus(t)
	host := strings.TrimPrefix(b.url, "nats://")
	for login, want := range map[string]string{"ann:secret@": "ann", "secret@": "", "": ""} {
		conn, user, err := Dial(login + host)
		must(t, err)
		conn.Close()
		equal(t, "the user", user, want)
	}
	_, _, err := Dial(b.url + ",ann:secret@")
	failsWith(t, err, "NATS URL 2 is not of the form")
	equal(t, "whether the error has the password", strings.Contains(err.Error(), "secret"), false)
}
