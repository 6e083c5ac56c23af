//go:build realcluster

package realcluster

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	exitComplete  = 0
	exitError     = 1
	exitUsage     = 2
	exitTimedOut  = 3
	exitCancelled = 4
	exitFailed    = 5
	exitOpen      = 6
	exitDetached  = 130
)

// allclear runs the built binary as one user would: every command gets the same flags and variables.
type allclear struct {
	flags []string
	env   []string
	// release is empty for the binary under test.
	release release
}

// newAllclear makes a user with an empty data folder. Variables are NAME=VALUE pairs.
func newAllclear(t *testing.T, variables ...string) allclear {
	return allclear{flags: []string{"--data-dir", t.TempDir()}, env: variables}
}

func (a allclear) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(os.Getenv("RIG_BIN"), string(a.release), "allclear"), slices.Concat(args, a.flags)...)
	// The developer's own kubeconfig and state folder stay out of reach.
	cmd.Env = slices.Concat(os.Environ(), []string{"HOME=" + rigPath("home"), "XDG_STATE_HOME=" + rigPath("state")}, a.env)
	return cmd
}

func (a allclear) start(t *testing.T, args ...string) *process {
	t.Helper()
	return spawn(t, a.command(t.Context(), args...))
}

// run runs a command to its end and requires that exit code.
func (a allclear) run(t *testing.T, code int, args ...string) *process {
	t.Helper()
	return a.start(t, args...).exits(t, code)
}

// verdict runs a command that prints a verdict, and requires that exit code.
func (a allclear) verdict(t *testing.T, code int, args ...string) verdict {
	t.Helper()
	return parseVerdict(t, a.run(t, code, append(args, "-o", "json")...).stdout.Bytes())
}

// refuses requires that a command fails with a one-line cause that has those words, and no verdict.
func (a allclear) refuses(t *testing.T, command, target string, words ...string) {
	t.Helper()
	p := a.run(t, exitError, command, target, "-o", "json")
	cause := strings.TrimSpace(p.stderr.String())
	equal(t, "the number of lines", strings.Count(cause, "\n")+1, 1)
	mentions(t, cause, words...)
	equal(t, "stdout", p.stdout.String(), "")
}

// drain is a drain or wait command in the background.
type drain struct {
	*process
	user   allclear
	target string
}

func (a allclear) drain(t *testing.T, target string, flags ...string) drain {
	t.Helper()
	return drain{a.start(t, append([]string{"drain", target, "-o", "json"}, flags...)...), a, target}
}

func (a allclear) wait(t *testing.T, target string, flags ...string) drain {
	t.Helper()
	return drain{a.start(t, append([]string{"wait", target, "-o", "json"}, flags...)...), a, target}
}

var drainHeading = regexp.MustCompile(`(?m)^drain (\S+) of `)

// begin starts a drain or wait whose target takes several arguments, and follows it by its ID.
func (a allclear) begin(t *testing.T, args ...string) drain {
	t.Helper()
	p := a.start(t, args...)
	p.reaches(t, "its drain's ID", func() bool { return drainHeading.MatchString(p.stderr.String()) })
	return drain{p, a, drainHeading.FindStringSubmatch(p.stderr.String())[1]}
}

// cancelOnce ends the drain when it gives the workload that status, and returns the verdict that did.
func (d drain) cancelOnce(t *testing.T, uid, status string) verdict {
	t.Helper()
	v := d.reports(t, uid, status)
	d.user.run(t, 0, "cancel", d.target)
	d.exits(t, exitCancelled)
	return v
}

// attestOnceEnded requires that the pod still runs, lets it end, and then vouches for the workload that holds the drain.
func (d drain) attestOnceEnded(t *testing.T, p pod, workload string) {
	t.Helper()
	equal(t, "whether the pod runs", p.running(), true)
	p.release(t)
	await(t, "the pod to end", p.gone)
	d.user.run(t, 0, "attest", d.target, "--workload", workload, "--reason", "its process is gone")
}

// until polls the status command until the open verdict meets the condition. The drain must not
// end meanwhile.
func (d drain) until(t *testing.T, what string, holds func(verdict) bool) verdict {
	t.Helper()
	var latest verdict
	var output []byte
	met := false
	defer func() {
		if !met {
			t.Logf("latest status: %s", output)
		}
	}()
	await(t, what, func() bool {
		if d.exited() {
			t.Fatalf("%s ended while the test waited for %s", d.process, what)
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		status := d.user.command(ctx, "status", d.target, "-o", "json")
		output, _ = status.Output() // An open drain has its own exit code, and there may be no drain yet.
		if status.ProcessState.ExitCode() != exitOpen {
			return false
		}
		latest = parseVerdict(t, output)
		met = holds(latest)
		return met
	})
	return latest
}

// blockedBy waits until the drain has a blocker with that reason, and returns it.
func (d drain) blockedBy(t *testing.T, reason string) blocker {
	t.Helper()
	return d.until(t, "the blocker "+reason, func(v verdict) bool { return v.blocker(reason).Reason != "" }).blocker(reason)
}

// explains waits until a blocker with that reason has those words in its message.
func (d drain) explains(t *testing.T, reason, words string) verdict {
	t.Helper()
	return d.until(t, "the blocker "+reason+" to mention "+words, func(v verdict) bool {
		return slices.ContainsFunc(v.Blockers, func(b blocker) bool { return b.Reason == reason && strings.Contains(b.Message, words) })
	})
}

// reports waits until the drain gives a workload one of those statuses.
func (d drain) reports(t *testing.T, uid string, statuses ...string) verdict {
	t.Helper()
	return d.until(t, "a workload to be "+statuses[0], func(v verdict) bool {
		return slices.Contains(statuses, v.workload(uid).Status)
	})
}

// ends waits for the command's verdict, and requires that exit code and a log that replays to it.
func (d drain) ends(t *testing.T, code int) verdict {
	t.Helper()
	v := parseVerdict(t, d.exits(t, code).stdout.Bytes())
	d.user.checkReplay(t, v, code)
	return v
}
