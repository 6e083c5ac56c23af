package render

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

const redrawInterval = 200 * time.Millisecond

// ownStepTime is how long a drain's own next step may take before it is shown as a blocker.
const ownStepTime = 2 * time.Second

// readTime is how long the first and the last read may take before they are shown. The kubelet can need 3 s.
const readTime = 6 * time.Second

// ownStep reports whether the drain is itself about to deal with the blocker.
func ownStep(verdict events.Verdict, blocker events.Blocker) bool {
	return verdict.Policy.Act && (blocker.Reason == events.ReasonTargetOpen || blocker.Reason == events.ReasonRunning || blocker.Reason == events.ReasonPreDrainHook)
}

// Progress shows a drain as it goes.
type Progress interface {
	Update(events.Verdict)
	// Close leaves the output ready for the last line.
	Close()
}

// NewProgress draws in place on a terminal, and otherwise writes a line for each change.
func NewProgress(w io.Writer) Progress {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		l := &live{file: file}
		l.timer = time.AfterFunc(time.Hour, l.redraw)
		return l
	}
	return NewLines(w, "")
}

// NewLines writes a line for each change, after a prefix that tells drains apart.
func NewLines(w io.Writer, prefix string) Progress {
	return &lines{out: w, prefix: prefix, statuses: map[string]events.Status{}}
}

type lines struct {
	out      io.Writer
	prefix   string
	state    events.State
	statuses map[string]events.Status
	// blockers is true for those that have been shown.
	blockers map[events.Blocker]bool

	mu     sync.Mutex
	latest events.Verdict
	// lingering shows the drain's own steps if they are still there.
	lingering *time.Timer
	// reading is when the read began that holds the drain.
	reading time.Time
	closed  bool
}

func (l *lines) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}

func (l *lines) Update(verdict events.Verdict) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = verdict
	l.write(verdict, false)
}

func (l *lines) showLingering() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lingering = nil
	if !l.closed {
		l.write(l.latest, true)
	}
}

func isRead(blocker events.Blocker) bool {
	return blocker == fsm.FirstRead || blocker.Reason == events.ReasonFinalCheck
}

func (l *lines) showSlowRead() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.write(l.latest, false)
	}
}

func (l *lines) write(verdict events.Verdict, ownSteps bool) {
	var out bytes.Buffer
	say := func(format string, args ...any) {
		Linef(&out, "%s%7s  %s", l.prefix, Duration(verdict.UpdatedAt.Sub(verdict.StartedAt).Round(100*time.Millisecond)), fmt.Sprintf(format, args...))
	}
	for _, workload := range verdict.Workloads {
		switch before := l.statuses[workload.UID]; {
		case before == workload.Status:
		case workload.Status == events.Stopped:
			say("%s stopped: %s", label(workload), ending(workload))
		case workload.Status == events.Ignored:
			say("%s ignored: %s", label(workload), workload.Detail)
		}
		l.statuses[workload.UID] = workload.Status
	}
	if verdict.State != l.state && !verdict.State.Ended() {
		l.state = verdict.State
		say("%s", verdict.State)
	}
	current := make(map[events.Blocker]bool, len(verdict.Blockers))
	if !slices.ContainsFunc(verdict.Blockers, isRead) {
		l.reading = time.Time{}
	} else if l.reading.IsZero() {
		l.reading = time.Now()
		time.AfterFunc(readTime, l.showSlowRead)
	}
	for _, blocker := range verdict.Blockers {
		if isRead(blocker) && time.Since(l.reading) < readTime {
			continue
		} else if current[blocker] = true; l.blockers[blocker] || verdict.State.Ended() {
			continue
		}
		if !ownSteps && ownStep(verdict, blocker) {
			current[blocker] = false
			if l.lingering == nil {
				l.lingering = time.AfterFunc(ownStepTime, l.showLingering)
			}
		} else if blocker.Workload != "" {
			say("%s %s: %s", blocker.Workload, blocker.Reason, blocker.Message)
		} else {
			say("%s: %s", blocker.Reason, blocker.Message)
		}
	}
	l.blockers = current
	_, _ = l.out.Write(out.Bytes())
}

type live struct {
	file  *os.File
	timer *time.Timer

	mu      sync.Mutex
	verdict events.Verdict
	drawn   int // lines on the screen
	closed  bool
}

func (l *live) Update(verdict events.Verdict) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.verdict = verdict
	if l.drawn == 0 {
		l.timer.Reset(0)
	}
}

func (l *live) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.timer.Stop()
	l.draw(nil)
}

func (l *live) redraw() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	counts := l.verdict.Counts
	blockers := withTimeLeft(l.verdict, time.Now())
	if time.Since(l.verdict.UpdatedAt) < ownStepTime && Elapsed(l.verdict, time.Now()) < 2*ownStepTime {
		blockers = slices.DeleteFunc(blockers, func(b events.Blocker) bool { return ownStep(l.verdict, b) })
	}
	l.draw(append([]string{fmt.Sprintf("%s  %s  %s  %d of %d workloads left", Target(l.verdict.Target), l.verdict.State,
		Elapsed(l.verdict, time.Now()).Round(time.Second), counts.Left(), counts.Left()+counts.Stopped)},
		blockerLines(blockers)...))
	l.timer.Reset(redrawInterval)
}

// draw wraps the lines itself, because it must know how many to erase.
func (l *live) draw(lines []string) {
	width, height, err := term.GetSize(int(l.file.Fd()))
	if err != nil || width < 20 || height < 3 {
		width = 80
		height = 24
	}
	var out bytes.Buffer
	if l.drawn > 0 {
		fmt.Fprintf(&out, "\x1b[%dA\r\x1b[J", l.drawn)
	}
	l.drawn = 0
	for _, line := range lines {
		for rest := []rune(Plain(line)); len(rest) > 0 && l.drawn < height-1; l.drawn++ {
			row := min(len(rest), width-1)
			fmt.Fprintln(&out, string(rest[:row]))
			rest = rest[row:]
		}
	}
	_, _ = l.file.Write(out.Bytes())
}
