package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

const kubeconfig = `{"apiVersion":"v1","kind":"Config","current-context":"model",
"clusters":[{"name":"model","cluster":{"server":%q}}],"contexts":[{"name":"model","context":{"cluster":"model"}}]}`

// TestDrainNode runs the real program, with its own store, against the model's API server.
func TestDrainNode(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	cluster := kubemodel.New()
	cluster.Deploy(model.App{Name: "web", Replicas: 1, Grace: 10 * time.Second, StopsIn: time.Second})
	go cluster.Run(ctx)
	for len(cluster.Truth().Apps["web"].Ready) == 0 && model.Sleep(ctx, model.Tick) {
	}

	var mu sync.Mutex
	var writes []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "reviews") {
			mu.Lock()
			writes = append(writes, r.Method+" "+r.URL.Path)
			mu.Unlock()
		}
		cluster.ServeHTTP(w, r)
	}))
	defer server.Close()
	folder := t.TempDir()
	config := filepath.Join(folder, "kubeconfig")
	if err := os.WriteFile(config, fmt.Appendf(nil, kubeconfig, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}

	// TestMain has put this binary on the path under that name.
	command := exec.CommandContext(ctx, "allclear", "drain", model.Node, "--kubeconfig", config, "--data-dir", filepath.Join(folder, "data"), "-o", "json")
	var stderr bytes.Buffer
	command.Stderr, command.Env = &stderr, []string{"HOME=" + folder}
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}

	var verdict events.Verdict
	if err := json.Unmarshal(stdout, &verdict); err != nil {
		t.Fatalf("%v\n%s", err, stdout)
	}
	if verdict.Evidence != events.Confirmed || !verdict.NodeChecked || verdict.Counts != (events.Counts{Stopped: 1, Harm: 1}) {
		t.Errorf("want an only replica confirmed stopped, with the kubelet's list, got %s", stdout)
	}
	for _, p := range cluster.Truth().Processes {
		if p.Node == model.Node && (p.Alive() || p.EndedAt.After(verdict.EndedAt)) {
			t.Errorf("%s still ran at the all-clear", p.ID)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	const event = "POST /api/v1/namespaces/default/events" // one on the node, and one on the pod that was hurt
	if want := []string{"PATCH /api/v1/nodes/n1", event, "POST /api/v1/namespaces/default/pods/web-0/eviction", event}; !slices.Equal(writes, want) {
		t.Errorf("the writes were %q, want %q", writes, want)
	}
}

func TestARollsExitCodeIsThatOfItsCause(t *testing.T) {
	for name, test := range map[string]struct {
		outcome fsm.RollOutcome
		want    exitCode
	}{
		"a drain is open with other flags": {fsm.RollOutcome{Fault: fmt.Errorf("node/a: %w", wire.Usagef("it has --gentle"))}, exitUsage},
		"a drain has timed out":            {fsm.RollOutcome{Fault: fmt.Errorf("node/a: %w", exitTimedOut)}, exitTimedOut},
		"a node was set aside":             {fsm.RollOutcome{SetAside: []string{"node/a"}}, exitTimedOut},
		"an abort follows a fault":         {fsm.RollOutcome{Aborted: fsm.ErrRollAborted, Fault: exitTimedOut}, exitCancelled},
		"anything else":                    {fsm.RollOutcome{Fault: os.ErrNotExist}, exitError},
	} {
		if got, hasCode := exitForRoll(&test.outcome); got != test.want || !hasCode {
			t.Errorf("%s: exit code %d, want %d", name, got, test.want)
		}
	}
}
