package main

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/testharness"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"allclear": main}) }

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("ALLCLEAR_DATA_DIR", env.WorkDir+"/data")
			env.Setenv("NOMAD_ADDR", "http://127.0.0.1:1")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "recording": recording},
	})
}

// exits CODE ARG... runs allclear, and requires that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if exit := (*exec.ExitError)(nil); errors.As(ts.Exec("allclear", args[1:]...), &exit) {
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// recording NAME writes NAME.jsonl.
func recording(ts *testscript.TestScript, _ bool, args []string) {
	log, err := testharness.Recording(args[0])
	ts.Check(err)
	var out bytes.Buffer
	ts.Check(events.WriteLog(&out, log))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".jsonl"), out.Bytes(), 0o600))
}
