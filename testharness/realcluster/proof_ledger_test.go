//go:build realcluster

package realcluster

import (
	"bytes"
	"context"
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/internal/store/embedded"
)

// ledger keeps what one data folder told its user, and the truth, to hold the folder to both after faults.
type ledger struct {
	folder   string
	user     allclear
	exported [][]byte
	printed  []verdict
	lastExit map[string]time.Time // by node
}

func newLedger(folder string) *ledger {
	return &ledger{folder: folder, user: allclear{flags: []string{"--data-dir", folder}}, lastExit: map[string]time.Time{}}
}

// export keeps the log of a node's latest drain. An export that fails has acknowledged nothing.
func (l *ledger) export(ctx context.Context, node string) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if log, err := l.user.command(ctx, "history", "node/"+node, "-o", "jsonl").Output(); err == nil {
		l.exported = append(l.exported, log)
	}
}

func (l *ledger) playExit(t *testing.T, k cluster, p pod) {
	t.Helper()
	l.lastExit[p.node] = time.Now()
	k.playExit(t, p)
}

// audit requires that each drain is complete and was not early, has one stored outcome and a log that
// replays to it, and that nothing the user was ever shown has been lost or changed.
func (l *ledger) audit(t *testing.T) {
	t.Helper()
	outcomes, logs, events := map[string]verdict{}, map[string][]byte{}, 0
	for _, v := range l.storedOutcomes(t) {
		if _, twice := outcomes[v.ID]; twice {
			t.Errorf("the outcome of %s is stored twice", v.ID)
		}
		outcomes[v.ID], logs[v.ID] = v, l.user.history(t, v)
		events += bytes.Count(logs[v.ID], []byte("\n"))
		l.user.checkReplay(t, v, exitComplete)
		if last := l.lastExit[v.Target.Name]; v.EndedAt.Before(last) {
			t.Errorf("early all-clear: a pod outlived %s by %s", v.ID, last.Sub(v.EndedAt))
		}
	}
	var listed []verdict
	must(t, json.Unmarshal(l.user.run(t, 0, "list", "-o", "json").stdout.Bytes(), &listed))
	for _, v := range listed {
		equal(t, "the stored outcome of "+v.ID, outcomes[v.ID].State, v.State)
	}
	for _, v := range l.printed {
		if !reflect.DeepEqual(v, outcomes[v.ID]) {
			t.Errorf("a command printed\n%+v\nbut the stored outcome is\n%+v", v, outcomes[v.ID])
		}
	}
	if len(l.exported) == 0 {
		t.Error("no log was exported, so no loss could show")
	}
	for _, log := range l.exported {
		if final := logs[drainOfLog(t, log)]; !bytes.HasPrefix(final, log) {
			t.Fatalf("history once showed\n%s\nbut the final log is\n%s", log, final)
		}
	}
	t.Logf("checked %d drains, %d events and %d earlier exports", len(outcomes), events, len(l.exported))
}

// storedOutcomes reads the stream DRAIN without a service, which might repair it first.
func (l *ledger) storedOutcomes(t *testing.T) (outcomes []verdict) {
	t.Helper()
	folder, err := embedded.Open(l.folder, zerolog.Nop())
	must(t, err)
	defer folder.Close()
	conn, err := folder.Connect()
	must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(t, err)
	stream, err := js.Stream(t.Context(), "DRAIN")
	must(t, err)
	for sequence := uint64(1); sequence <= stream.CachedInfo().State.LastSeq; sequence++ {
		message, err := stream.GetMsg(t.Context(), sequence)
		must(t, err)
		outcomes = append(outcomes, parseVerdict(t, message.Data))
	}
	return outcomes
}
