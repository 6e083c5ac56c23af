//go:build linux

package main

import (
	"bufio"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBinary(t *testing.T) {
	built, dir := filepath.Join(t.TempDir(), "built"), t.TempDir()
	build := exec.Command("go", "build", "-o", built, ".")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	must(t, build.Run())
	must(t, exec.Command(built, "install", dir).Run())
	installed := filepath.Join(dir, "allclear-hook")

	t.Run("is small and static", func(t *testing.T) {
		info, err := os.Stat(installed)
		must(t, err)
		file, err := elf.Open(installed)
		must(t, err)
		defer file.Close()
		if info.Size() >= 8e6 || slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Fatalf("%d bytes, or dynamic", info.Size())
		}
	})

	t.Run("a killed peer holds nobody", func(t *testing.T) {
		start := func(name string, command ...string) (*exec.Cmd, func(string)) {
			args := []string{"prestop", "--name", name, "--peers", "a,b", "--arrival", "1h", "--termination-log", dir + "/none", "--"}
			cmd := exec.CommandContext(t.Context(), installed, append(args, command...)...)
			cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
			stdout, err := cmd.StdoutPipe()
			must(t, err)
			must(t, cmd.Start())
			lines := bufio.NewScanner(stdout)
			return cmd, func(words string) {
				for !strings.Contains(lines.Text(), words) {
					if !lines.Scan() {
						t.Fatalf("%s never said %q", name, words)
					}
				}
			}
		}
		// The script outlives its hook by one write, and must not keep the lock meanwhile.
		a, aSays := start("a", "sh", "-c", "while echo busy; do sleep 0.1; done")
		aSays("sh| busy")
		b, bSays := start("b", "true")
		bSays("peer a: running")
		must(t, a.Process.Kill())
		bSays("peer a: died part-way")
		bSays("b may stop")
		_, _ = a.Wait(), b.Wait()
		status, err := exec.Command(installed, "status").Output()
		must(t, err)
		if text := strings.Join(strings.Fields(string(status)), " "); !strings.Contains(text, "a died") || !strings.Contains(text, "b done") {
			t.Fatal(text)
		}
	})
}

func TestBadArguments(t *testing.T) {
	for _, args := range []string{"--nmae a", "--timeout -1s", "--peers a b", "stray", "--job db -- true"} {
		if _, err := parsePreStop(strings.Fields(args)); err == nil {
			t.Errorf("accepted %s", args)
		}
	}
}

func TestTheArgumentsAfterABadOneStillCount(t *testing.T) {
	p, err := parsePreStop(strings.Fields("--tiemout 5s ---x --name a --arrival soon --termination-log /t -- flush now"))
	if err == nil || !strings.Contains(err.Error(), "tiemout") || p.Name != "a" || p.TerminationLog != "/t" || p.Arrival != defaultArrival || len(p.Command) != 2 {
		t.Fatalf("got %+v, %v", p, err)
	}
}
