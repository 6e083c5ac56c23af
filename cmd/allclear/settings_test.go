package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestLaterFilesWinAndFlagsWinOverFiles(t *testing.T) {
	folder := t.TempDir()
	file := func(name, text string) string {
		path := filepath.Join(folder, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return "--filename=" + path
	}
	team := file("team.yaml", "\ufeffgentle: yes\r\ntimeout: 1d\r\nsettle: 5s\r\nselector: pool=web\r\nname: 0123\r\n")
	night := file("night.yaml", "settle: 7s\ntargets: [node/a, node/b]\n")
	parse := func(args ...string) (*cobra.Command, []string) {
		cmd, _, _ := (&app{}).root().Find([]string{"drain"})
		if err := cmd.ParseFlags(args); err != nil {
			t.Fatal(err)
		}
		targets, err := applySettings(cmd, cmd.Flags().Args())
		if err != nil {
			t.Fatal(err)
		}
		return cmd, targets
	}

	cmd, targets := parse(team, night, "--force")
	for name, want := range map[string]string{"gentle": "true", "timeout": (24 * time.Hour).String(), "settle": "7s", "selector": "", "name": "0123"} {
		if got := cmd.Flag(name).Value.String(); got != want {
			t.Errorf("--%s is %q, want %q", name, got, want)
		}
	}
	request, err := (&policyFlags{set: cmd.Flags(), intent: acting}).request()
	if err != nil || !request.Policy.Gentle || !slices.Equal(request.Named, []string{"force"}) || !slices.Equal(targets, []string{"node/a", "node/b"}) {
		t.Errorf("the request is %+v, for %q; error %v", request, targets, err)
	}

	cmd, targets = parse(team, file("pods.yaml", "name: null\ntargets: [pods]\n"), "--selector=app=web")
	if cmd.Flags().Changed("name") || !slices.Equal(targets, []string{"pods"}) {
		t.Errorf("null did not unset the name, or the kind was lost: %q", targets)
	}

	cmd, targets = parse(team, "--gentle=false", "node/c")
	if cmd.Flag("gentle").Value.String() != "false" || cmd.Flags().Changed(selectorFlag) || !slices.Equal(targets, []string{"node/c"}) {
		t.Errorf("the command line did not win: %q", targets)
	}
}
