package main

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
)

// The samples are as their releases stored them. Never make them again.

func unpacked(t *testing.T, sample string) string {
	t.Helper()
	archive, err := zip.OpenReader(sample)
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	folder := t.TempDir()
	if err := os.CopyFS(folder, archive); err != nil {
		t.Fatal(err)
	}
	return folder
}

// prints runs each command on the data folder in turn. A step is a command, and then what its output must have.
func prints(t *testing.T, folder string, steps ...[]string) {
	t.Helper()
	t.Setenv("KUBECONFIG", os.DevNull)
	for _, step := range steps {
		var out bytes.Buffer
		a := &app{stdout: &out, stderr: io.Discard}
		root := a.root()
		root.SetArgs(append(strings.Fields(step[0]), "--data-dir", folder))
		err := root.ExecuteContext(t.Context())
		a.close()
		if err != nil {
			t.Errorf("%s: %v", step[0], err)
		}
		for _, want := range step[1:] {
			if !strings.Contains(out.String(), want) {
				t.Errorf("%s lacks %q:\n%s", step[0], want, &out)
			}
		}
	}
}

// format-1.zip has one drain, in which a pod was killed.
func TestAFormat1DataFolderOpensWhole(t *testing.T) {
	prints(t, unpacked(t, "testdata/format-1.zip"),
		[]string{"status node-1.example.test", "1 killed"},
		[]string{"history node-1.example.test -o jsonl", `"decision":{"state":"complete","evidence":"confirmed"}`},
		[]string{"list --killed", "node/node-1.example.test"})
}

// format-2.zip has gentle drains, an alert, and three rolls in the log that they shared: one complete, one failed,
// and one that was interrupted in its second hook.
func TestAFormat2DataFolderOpensWhole(t *testing.T) {
	const complete, failed, open = "20261229T050614Z-tpy5uhci", "20261229T050623Z-hrsv6ld7", "20261229T050626Z-vc6gfdyx"
	whole := [][]string{
		{"verify", "6 drains and 3 rolls, and found no damage"},
		{"roll list --before " + open, complete + "  complete  2 of 2", failed + "  failed    0 of 1"},
		{"roll status " + failed, "post-drain of node/node-1.example.test: exit status 1"},
		{"roll status -o json", open, `"state":"running"`, `"hook":"passed"`, `"step":"post-drain"`, `"closed":true,"owed":true,"hook":"begun"`},
		{"list --roll " + complete + " -o json", `"gentle":true`},
	}
	folder, backup := unpacked(t, "testdata/format-2.zip"), t.TempDir()+"/backup"
	prints(t, folder, append(whole, []string{"backup " + backup})...)
	prints(t, t.TempDir(), append([][]string{{"rebuild --from " + backup}}, whole...)...)
	prints(t, folder,
		[]string{"roll pause " + open + " --reason lunch", "paused by", "lunch"},
		[]string{"roll skip " + open + " node-2.example.test", "paused: 1 of 2 done", "set-aside"}, // which moves it to a log of its own
		whole[0], whole[1])
}

// format-3.zip has two rolls with logs of their own, and format-3.jsonl is its backup.
func TestAFormat3DataFolderAndBackupOpenWhole(t *testing.T) {
	whole := [][]string{
		{"verify", "5 drains and 2 rolls, and found no damage"},
		{"roll status", "(patch-2) failed: 1 of 2 done", "--hook-timeout passed", "left closed: node/node-2.example.test"},
		{"roll status patch-1", "complete: 2 of 2 done", "with no ready replica", "nothing is left closed"},
		{"list --roll patch-1", "then post-drain failed"},
	}
	prints(t, unpacked(t, "testdata/format-3.zip"), whole...)
	prints(t, t.TempDir(), append([][]string{{"rebuild --from testdata/format-3.jsonl"}}, whole...)...)
}

func TestAProgramReadsTheDrainsOfABackupThatHasRolls(t *testing.T) {
	backup, err := os.Open("testdata/format-3.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	defer backup.Close()
	drains := 0
	for _, err := range events.ReadLogs(backup) {
		if err != nil {
			t.Fatal(err)
		}
		drains++
	}
	if drains != 5 {
		t.Errorf("it has %d drains, want 5", drains)
	}
}
