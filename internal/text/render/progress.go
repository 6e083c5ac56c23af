package render

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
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

// releaseTime is how long the kubelet may take to release a pod that has exited before that is shown.
const releaseTime = 10 * time.Second

// ownStep reports whether the drain is itself about to deal with the blocker.
func ownStep(verdict events.Verdict, blocker events.Blocker) bool {
	own := []events.Reason{events.ReasonTargetOpen, events.ReasonRunning, events.ReasonPreDrainHook}
	return verdict.Policy.Act && slices.Contains(own, blocker.Reason)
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
	begun    bool
	statuses map[string]events.Status
	// blockers holds those that have been shown.
	blockers map[events.Blocker]bool

	mu     sync.Mutex
	latest events.Verdict
	// lingering shows the drain's own steps if they are still there.
	lingering *time.Timer
	// reading is when the read began that holds the drain.
	reading time.Time
	// releasing has when each pod began to wait only for its release.
	releasing map[events.Blocker]time.Time
	closed    bool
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

func (l *lines) showSlowStep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.write(l.latest, false)
	}
}

// write shows what is new in one write, so that the lines of drains which run at once do not mix.
func (l *lines) write(verdict events.Verdict, ownSteps bool) {
	news := l.newEndings(verdict)
	if !l.begun && verdict.State == events.Draining { // later states tell no more than their blockers do
		news = append(news, string(verdict.State))
	}
	l.begun = true
	l.timeRead(verdict)
	l.timeReleases(verdict)
	news = append(news, l.newBlockers(verdict, ownSteps)...)

	var out bytes.Buffer
	elapsed := Duration(verdict.UpdatedAt.Sub(verdict.StartedAt).Round(100 * time.Millisecond))
	for _, line := range news {
		Linef(&out, "%s%7s  %s", l.prefix, elapsed, line)
	}
	_, _ = l.out.Write(out.Bytes())
}

// newEndings tells of the workloads that have been found stopped or ignored since the last call.
func (l *lines) newEndings(verdict events.Verdict) (news []string) {
	for _, workload := range verdict.Workloads {
		if l.statuses[workload.UID] == workload.Status {
			continue
		}
		l.statuses[workload.UID] = workload.Status
		switch workload.Status {
		case events.Stopped:
			news = append(news, label(workload)+" stopped: "+ending(workload))
		case events.Ignored:
			news = append(news, label(workload)+" ignored: "+workload.Detail)
		}
	}
	return news
}

// timeRead notes when a read began to hold the drain, and has it shown if it lasts.
func (l *lines) timeRead(verdict events.Verdict) {
	if !slices.ContainsFunc(verdict.Blockers, isRead) {
		l.reading = time.Time{}
		return
	}
	if l.reading.IsZero() {
		l.reading = time.Now()
		time.AfterFunc(readTime, l.showSlowStep)
	}
}

// isRelease reports whether a pod waits only for the kubelet to release it, as each does for a moment. The message
// for one that is overdue ends in advice instead.
func isRelease(blocker events.Blocker) bool {
	return blocker.Reason == events.ReasonStopping && strings.HasSuffix(blocker.Message, events.DetailUnreleased)
}

// timeReleases notes when each release began to hold the drain, and has it shown if it lasts.
func (l *lines) timeReleases(verdict events.Verdict) {
	releasing := map[events.Blocker]time.Time{}
	for _, blocker := range verdict.Blockers {
		if !isRelease(blocker) {
			continue
		}
		since, known := l.releasing[blocker]
		if !known {
			since = time.Now()
			time.AfterFunc(releaseTime, l.showSlowStep)
		}
		releasing[blocker] = since
	}
	l.releasing = releasing
}

// isRoutine reports whether the blocker is a read or a release that has taken no longer than they do.
func (l *lines) isRoutine(blocker events.Blocker) bool {
	if isRelease(blocker) {
		return time.Since(l.releasing[blocker]) < releaseTime
	}
	return isRead(blocker) && time.Since(l.reading) < readTime
}

// newBlockers tells of those that have not been shown. Reads, releases and the drain's own steps are shown only once they linger.
func (l *lines) newBlockers(verdict events.Verdict, ownSteps bool) (news []string) {
	shown := make(map[events.Blocker]bool, len(verdict.Blockers))
	for _, blocker := range verdict.Blockers {
		if l.isRoutine(blocker) {
			continue
		}
		isNews := !l.blockers[blocker] && !verdict.State.Ended()
		if isNews && !ownSteps && ownStep(verdict, blocker) {
			l.awaitLingering()
			continue
		}
		shown[blocker] = true
		if isNews {
			news = append(news, blockerLine(blocker))
		}
	}
	l.blockers = shown
	return news
}

func (l *lines) awaitLingering() {
	if l.lingering == nil {
		l.lingering = time.AfterFunc(ownStepTime, l.showLingering)
	}
}

func blockerLine(blocker events.Blocker) string {
	line := fmt.Sprintf("%s: %s", blocker.Reason, blocker.Message)
	if blocker.Workload == "" {
		return line
	}
	return blocker.Workload + " " + line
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
	elapsed := Elapsed(l.verdict, time.Now())
	if time.Since(l.verdict.UpdatedAt) < ownStepTime && elapsed < 2*ownStepTime {
		blockers = slices.DeleteFunc(blockers, func(b events.Blocker) bool { return ownStep(l.verdict, b) })
	}
	headline := fmt.Sprintf("%s  %s  %s  %d of %s left",
		Target(l.verdict.Target), l.verdict.State, elapsed.Round(time.Second), counts.Left(), plural(counts.Left()+counts.Stopped, "workload"))
	l.draw(append([]string{headline}, blockerLines(blockers)...))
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
		for row := range slices.Chunk([]rune(Plain(line)), width-1) {
			if l.drawn < height-1 {
				fmt.Fprintln(&out, string(row))
				l.drawn++
			}
		}
	}
	_, _ = l.file.Write(out.Bytes())
}
