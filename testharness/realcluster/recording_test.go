//go:build realcluster

package realcluster

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/allclear-io/allclear/internal/service/remote"
)

func (a allclear) history(t *testing.T, v verdict) []byte {
	t.Helper()
	return a.run(t, 0, "history", v.ID, "-o", "jsonl").stdout.Bytes()
}

// checkReplay requires that the exported log gives the verdict again, with no cluster or store.
func (a allclear) checkReplay(t *testing.T, v verdict, code int) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "drain.jsonl")
	must(t, os.WriteFile(file, a.history(t, v), 0o644))
	offline := allclear{env: []string{"KUBECONFIG=" + os.DevNull}}
	if replayed := offline.verdict(t, code, "replay", file); !reflect.DeepEqual(replayed, v) {
		t.Errorf("the log replays to\n%+v\nbut the verdict was\n%+v", replayed, v)
	}
}

// record keeps a drain's log for the tests that need no cluster, if ALLCLEAR_RECORD=1 asks for it.
// Call it last: the log of a failed test is not kept.
func (a allclear) record(t *testing.T, name string, v verdict) {
	t.Helper()
	if os.Getenv("ALLCLEAR_RECORD") == "1" && !t.Failed() {
		// Whoever records stays out of what ships.
		log := bytes.ReplaceAll(a.history(t, v), []byte(remote.Self()), []byte("realcluster"))
		must(t, os.WriteFile(filepath.Join("..", "recordings", name+".jsonl"), log, 0o644))
	}
}
