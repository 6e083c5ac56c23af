//go:build realcluster

// Package realcluster tests the built binaries, as a user runs them, against real clusters.
// The script named run, beside this file, is the way in.
package realcluster

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// insideVariable marks the copy of the test binary that runs inside a cluster's namespaces.
const insideVariable = "RIG_TEST"

// spoiledCluster starts the note of a failed test whose cluster, by its own logs, broke in a way that the test
// did not ask for. Such a test gets one new cluster, unless it saw an early all-clear.
const spoiledCluster = "the cluster spoiled the test:"

// alone is a setting for a test whose pods must not be starved by other clusters.
const alone = "ALONE=1"

// sealed runs the calling top-level test again in a process that the named script has put beside a
// throwaway cluster, and calls body only there. Settings are NAME=VALUE pairs for the script.
// A cluster per test lets each one break its cluster freely; -parallel bounds how many run at once.
func sealed(t *testing.T, script string, settings []string, body func()) {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() {
		body()
		return
	}
	if os.Getenv("RIG_BIN") == "" {
		t.Fatal("start these tests with testharness/realcluster/run")
	}
	if !slices.Contains(settings, alone) {
		t.Parallel()
	}

	pattern := "^" + regexp.QuoteMeta(t.Name()) + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	self, err := os.Executable()
	must(t, err)
	run := func() ([]byte, error) {
		cmd := exec.Command(filepath.Join("scripts", script), self, "-test.run="+pattern, "-test.v", "-test.timeout=8m")
		cmd.Env = append(append(os.Environ(), settings...), insideVariable+"="+t.Name())
		// The script removes its cluster on SIGTERM, so none outlives a test binary that timed out.
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		output, err := cmd.CombinedOutput()
		t.Logf("inside the cluster:\n%s", output)
		return output, err
	}
	output, err := run()
	if err != nil && !bytes.Contains(output, []byte("=== RUN")) { // the cluster did not come up, so nothing was tested
		output, err = run()
	}
	spoiled := bytes.Contains(output, []byte(spoiledCluster))
	early := bytes.Contains(output, []byte("early all-clear"))
	if err != nil && spoiled && !early {
		output, err = run()
	}
	must(t, err)
	if !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")) {
		t.Fatal("the test did not run inside the cluster")
	}
}

// rigPath names a file in the folder of the cluster that this process runs beside.
func rigPath(parts ...string) string {
	return filepath.Join(append([]string{os.Getenv("RIG_DIR")}, parts...)...)
}
