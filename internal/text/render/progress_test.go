//go:build unix

package render

import (
	"bufio"
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/creack/pty"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/testharness"
)

func TestATerminalGetsGroupedBlockersRedrawnInPlace(t *testing.T) {
	screen, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	defer terminal.Close()
	t.Setenv("TERM", "xterm")
	progress := NewProgress(terminal)
	defer progress.Close()
	progress.Update(testharness.NewScenario("node/n", "a", "b", "c").Budget("shop/web", "a").Budget("shop/web", "b").Stops("c").Verdict())

	lines := bufio.NewScanner(screen)
	for _, want := range []string{"2 of 3 workloads left", "DisruptionBudget: budget shop/web", "default/a, default/b", "\x1b[3A"} {
		if !lines.Scan() || !strings.Contains(lines.Text(), want) {
			t.Fatalf("got %q, want %q", lines.Text(), want)
		}
	}
}

func TestAPipeGetsEachChangeOnce(t *testing.T) {
	var out bytes.Buffer
	progress, scenario := NewProgress(&out), testharness.NewScenario("node/n", "a\x1b[2J").Asked("a\x1b[2J")
	progress.Update(scenario.Verdict())
	progress.Update(scenario.After(time.Second).Verdict())
	progress.Update(scenario.Killed("a\x1b[2J").Verdict())
	if text := out.String(); strings.Count(text, "\n") != 2 || strings.Contains(text, "\x1b") || !strings.Contains(text, "killed") {
		t.Fatalf("got:\n%s", text)
	}
}

func TestAPipeIsToldOfAFinalReadOnlyIfItIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		progress := NewProgress(&out).(*lines)
		progress.Update(testharness.NewScenario("node/n").Verdict())
		for _, want := range []int{0, 1, 1} {
			time.Sleep(readTime * 2 / 3)
			progress.mu.Lock()
			if strings.Count(out.String(), "FinalCheck") != want {
				t.Errorf("got:\n%s", &out)
			}
			progress.mu.Unlock()
		}
	})
}

func TestAPipeIsToldOfAReleaseOnlyIfItIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		progress := NewProgress(&out).(*lines)
		progress.Update(testharness.NewScenario("node/n").Observe(port.Workload(events.Workload{
			UID: "a", Name: "a", Host: "n", Rev: 1, Phase: events.PhaseStopping, Detail: events.DetailUnreleased,
		})).Verdict())
		for _, want := range []int{0, 1, 1} {
			time.Sleep(releaseTime * 2 / 3)
			progress.mu.Lock()
			if strings.Count(out.String(), "yet to release it") != want || strings.Contains(out.String(), "waiting") {
				t.Errorf("got:\n%s", &out)
			}
			progress.mu.Unlock()
		}
	})
}
