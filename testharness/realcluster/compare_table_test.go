//go:build realcluster

package realcluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	// rowsVariable names the folder in which the script named compare collects the table's rows.
	rowsVariable = "ALLCLEAR_COMPARE"
	// hold makes a stop take about 8 s, with the two that lifeScript adds.
	hold = 6 * time.Second
	// afterlife is how long the tools have to answer once the last process has exited.
	afterlife = 10 * time.Second
)

type column int

const (
	allclearColumn column = iota
	kubectlColumn
	nomadStatusColumn
	nomadMonitorColumn
	columns
)

func onlyForComparison(t *testing.T) {
	t.Helper()
	if os.Getenv(rowsVariable) == "" {
		t.Skip("run by testharness/realcluster/compare")
	}
}

// answer is something that a tool said. An all-clear is one that a user would switch the machine off on.
type answer struct {
	words    string
	allClear bool
	at       time.Time
}

// row collects what the tools say about one case.
type row struct {
	mu      sync.Mutex
	answers [columns][]answer
	waiting [columns]bool
}

// follow calls await in the background, and notes the tool's last word as soon as it returns.
func (r *row) follow(c column, await func() (words string, allClear bool)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting[c] = true
	go func() {
		words, allClear := await()
		r.note(c, words, allClear)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.waiting[c] = false
	}()
}

func (r *row) note(c column, words string, allClear bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers[c] = append(r.answers[c], answer{words, allClear, time.Now()})
}

// followExit notes a command's end, in the words that go with its exit code.
func (r *row) followExit(c column, p *process, words map[int]string) {
	r.follow(c, func() (string, bool) {
		<-p.done
		code := p.cmd.ProcessState.ExitCode()
		if words[code] == "" {
			return fmt.Sprint("exit ", code), code == 0
		}
		return words[code], code == 0
	})
}

func (r *row) followAllclear(d drain) *row {
	r.followExit(allclearColumn, d.process, map[int]string{exitComplete: "complete", exitCancelled: "cancelled", exitFailed: "failed"})
	return r
}

// observe begins a row with allclear wait, and returns once that has seen the workload.
func observe(t *testing.T, target, uid string) *row {
	t.Helper()
	d := newAllclear(t).wait(t, target)
	d.reports(t, uid, "running")
	return new(row).followAllclear(d)
}

func (r *row) settled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting == [columns]bool{}
}

// finish waits for the processes and then for the tools, and writes the row. Only allclear must be right.
func (r *row) finish(t *testing.T, name string, lives ...life) {
	t.Helper()
	var last time.Time
	for _, l := range lives {
		await(t, string(l)+" to exit", l.gone)
		if sign := l.lastSign(t); sign.After(last) {
			last = sign
		}
	}
	await(t, "the tools to answer", func() bool { return r.settled() || time.Since(last) > afterlife })

	r.mu.Lock()
	defer r.mu.Unlock()
	cells := []string{name}
	for c := range columns {
		var parts []string
		for _, a := range r.answers[c] {
			part := fmt.Sprintf("%s %+.1f s", a.words, a.at.Sub(last).Seconds())
			if a.allClear && a.at.Before(last) {
				if c == allclearColumn {
					t.Errorf("early all-clear: %s", part)
				}
				part = "**" + part + "**"
			}
			parts = append(parts, part)
		}
		if r.waiting[c] {
			parts = append(parts, fmt.Sprintf("still waiting at %+.0f s", time.Since(last).Seconds()))
		}
		cells = append(cells, strings.Join(parts, ", "))
	}
	test, _, _ := strings.Cut(t.Name(), "/")
	file, err := os.OpenFile(filepath.Join(os.Getenv(rowsVariable), test), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	must(t, err)
	defer file.Close()
	_, err = fmt.Fprintf(file, "| %s |\n", strings.Join(cells, " | "))
	must(t, err)
}

// stopSlowly lets a held process go, some time after its SIGTERM.
func (l life) stopSlowly(t *testing.T) {
	t.Helper()
	await(t, string(l)+" to get SIGTERM", l.asked)
	time.Sleep(hold)
	l.release(t)
}
