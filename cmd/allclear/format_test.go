package main

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
	"strings"
	"testing"
)

// format-1.zip is a data folder as format 1 stored it, with one drain in which a pod was killed. Never make it again.
func TestAFormat1DataFolderOpensWhole(t *testing.T) {
	archive, err := zip.OpenReader("testdata/format-1.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	folder := t.TempDir()
	if err := os.CopyFS(folder, archive); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", os.DevNull)
	for command, want := range map[string]string{
		"status node-1.example.test":           "1 killed",
		"history node-1.example.test -o jsonl": `"decision":{"state":"complete","evidence":"confirmed"}`,
		"list --killed":                        "node/node-1.example.test",
	} {
		var out bytes.Buffer
		a := &app{stdout: &out, stderr: io.Discard}
		root := a.root()
		root.SetArgs(append(strings.Fields(command), "--data-dir", folder))
		err := root.ExecuteContext(t.Context())
		if a.close(); err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("%s: %v\n%s", command, err, &out)
		}
	}
}
