package engine

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func requestWith(policy events.Policy, fromFile ...string) wire.Request {
	request := node
	request.Policy = policy
	request.Defaults = fromFile
	return request
}

func TestAFilesGatesAreAddedToAnOpenDrain(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	p.open(t, requestWith(events.Policy{Act: true, SkipVolumes: true, AcceptPresumed: true}))

	asked := events.Policy{Act: true, RequireNodeCheck: true, WaitReplacements: true, FailOnKilled: true, Settle: events.Duration(time.Minute), Gentle: true}
	reply := p.open(t, requestWith(asked, "require-node-check", "wait-replacements", "wait-volumes", "fail-on-killed", "settle", "gentle"))
	j, err := journal.Load(t.Context(), p.Store, reply.ID)
	must(t, err)
	want := asked
	want.Gentle = false
	want.AcceptPresumed = true
	if got := j.Drain.Opened().Policy; got != want || !reply.Joined {
		t.Errorf("the drain has %+v, and the reply is %+v", got, reply)
	}
	notes := strings.Join(reply.Notes, "\n")
	for _, want := range []string{
		"the open drain now has --fail-on-killed and --require-node-check and --settle=1m0s and --wait-replacements and --wait-volumes,",
		"apply: it has --accept=presumed, it runs without --gentle;",
	} {
		if !strings.Contains(notes, want) {
			t.Errorf("the notes lack %q:\n%s", want, notes)
		}
	}
}

func TestAFileThatAsksForMoreThanAGateCannotJoin(t *testing.T) {
	for option, asked := range map[string]events.Policy{
		"pre-drain":        {Act: true, IgnoreSystem: true, PreDrain: true},
		"evict-daemonsets": {Act: true, IgnoreSystem: true, EvictDaemons: true},
		"ignore-system":    {Act: true},
	} {
		t.Run(option, func(t *testing.T) {
			p := start(t, t.TempDir(), "a")
			p.open(t, requestWith(events.Policy{Act: true, IgnoreSystem: true}))
			_, err := p.Open(t.Context(), requestWith(asked, option))
			if err == nil || !strings.Contains(err.Error(), "--"+option) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestOnlyACommandThatActsIsWarnedOfAGentleDrain(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	p.open(t, requestWith(events.Policy{Act: true, Gentle: true, Force: true}))
	notes := strings.Join(p.open(t, requestWith(events.Policy{Act: true})).Notes, "\n")
	if !strings.Contains(notes, "apply: it has --gentle;") {
		t.Errorf("drain's notes are %q", notes)
	}
	if notes := p.open(t, node).Notes; len(notes) > 0 {
		t.Errorf("wait's notes are %q", notes)
	}
}

// outrunStore lets another writer go first, once.
type outrunStore struct {
	*jetstream.Store
	rival func()
}

func (s outrunStore) Append(ctx context.Context, id string, after uint64, lines []byte) (uint64, error) {
	s.rival()
	return s.Store.Append(ctx, id, after, lines)
}

func TestACommandThatLosesTheRaceToTakeOverOnlyJoins(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	p.open(t, node)
	loser := Engine{Publisher: p.Publisher, Cluster: p.Cluster, Adapter: p.Adapter, MayAct: true}
	loser.Store = outrunStore{p.store, sync.OnceFunc(func() { p.open(t, requestWith(events.Policy{Act: true})) })}
	request := requestWith(events.Policy{Act: true, PreDrain: true})
	request.Named = []string{wire.OptionPreDrain}
	reply, err := loser.Open(t.Context(), request)
	if err == nil || !strings.Contains(err.Error(), "it runs without --pre-drain") {
		t.Errorf("got %+v, %v", reply, err)
	}
}

func TestACommandWhoseClaimAnotherHasUsedKeepsItsGates(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	slow := Engine{Publisher: p.Publisher, Cluster: p.Cluster, Adapter: p.Adapter}
	slow.Store = outrunStore{p.store, sync.OnceFunc(func() { p.open(t, node) })}
	reply, err := slow.Open(t.Context(), requestWith(events.Policy{WaitReplacements: true}))
	must(t, err)
	j, err := journal.Load(t.Context(), p.Store, reply.ID)
	must(t, err)
	if got := j.Drain.Opened().Policy; !got.WaitReplacements || !reply.Joined {
		t.Errorf("the drain has %+v, and the reply is %+v", got, reply)
	}
}

func TestACommandWhoseClaimWentToADrainThatHasEndedOpensAnother(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	var first string
	slow := Engine{Publisher: p.Publisher, Cluster: p.Cluster, Adapter: p.Adapter}
	slow.Store = outrunStore{p.store, sync.OnceFunc(func() {
		first = p.open(t, node).ID
		must(t, p.cancel(t.Context(), first, events.Statement{By: "me"}))
	})}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	reply, err := slow.Open(ctx, requestWith(events.Policy{WaitReplacements: true}))
	if err != nil || reply.ID == first || reply.Joined {
		t.Errorf("after the drain %s, the reply is %+v, %v", first, reply, err)
	}
}
