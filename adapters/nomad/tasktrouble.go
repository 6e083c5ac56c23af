package nomad

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// This file says what is wrong with an allocation's tasks. Each change of such a text is an event in the
// drain's log, so it stays the same from one restart to the next.

const (
	maxCauseLength = 300
	// recoveredAfter is how long a task must run before its earlier failures no longer count.
	recoveredAfter = time.Minute
)

// The types of a task's events for which the API has no constant.
const (
	eventTemplate   = "Template"
	eventHookFailed = "Task hook failed"
)

// volatile matches what differs between two tries: times, IDs, a connection's own port, and temporary names.
var volatile = regexp.MustCompile(`\d{4}[-/]\d\d[-/]\d\d[T ][\d:.]+(Z|[+-][\d:]+)?|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+->|[0-9a-f]{32,}|\d{7,}`)

// taskTrouble is why a task does not run. Its zero value is none.
type taskTrouble struct {
	task, what string
	// awaitsTemplate is set for a wait, which uses up no restart.
	awaitsTemplate bool
}

func (t taskTrouble) found() bool { return t.task != "" }

func (t taskTrouble) String() string { return "its task " + t.task + " " + t.what }

// troubleIn returns that of the first task which has any.
func troubleIn(states map[string]*api.TaskState) taskTrouble {
	for _, name := range slices.Sorted(maps.Keys(states)) {
		state := states[name]
		if missing := missingForTemplate(state); missing != "" {
			return taskTrouble{task: name, what: "waits for a template: " + steady(missing), awaitsTemplate: true}
		}
		if failure := lastFailure(state); failure != "" && isFailing(state) {
			return taskTrouble{task: name, what: failure}
		}
	}
	return taskTrouble{}
}

func missingForTemplate(state *api.TaskState) string {
	last := len(state.Events) - 1
	if state.State != taskPending || last < 0 || state.Events[last].Type != eventTemplate {
		return ""
	}
	return messageOf(state.Events[last])
}

// isFailing also holds while a task in a crash loop is briefly up.
func isFailing(state *api.TaskState) bool {
	switch state.State {
	case taskPending:
		return true
	case taskRunning:
		return state.Restarts > 1 && time.Since(state.LastRestart) < recoveredAfter
	}
	return state.Failed
}

// lastFailure describes how the task's latest try ended, if that was badly.
func lastFailure(state *api.TaskState) string {
	for i, event := range slices.Backward(state.Events) {
		switch event.Type {
		case api.TaskDriverFailure, api.TaskSetupFailure, api.TaskFailedValidation, api.TaskArtifactDownloadFailed, eventHookFailed:
			return "cannot start: " + steady(event.Type+": "+messageOf(event))
		case api.TaskKilling:
			if event.FailsTask {
				return "is stopped by Nomad: " + steady(messageOf(event))
			}
		case api.TaskTerminated:
			if !wasAskedToEnd(state.Events[:i]) {
				return describeExit(event)
			}
		}
	}
	return ""
}

// wasAskedToEnd reports whether Nomad stopped or restarted the try that these events lead up to.
func wasAskedToEnd(before []*api.TaskEvent) bool {
	if len(before) == 0 {
		return false
	}
	last := before[len(before)-1].Type
	return last == api.TaskKilling || last == api.TaskRestartSignal
}

func describeExit(end *api.TaskEvent) string {
	switch {
	case end.Details["oom_killed"] == "true":
		return "runs out of memory"
	case end.Signal != 0:
		return fmt.Sprintf("dies of signal %d", end.Signal)
	}
	return fmt.Sprintf("exits with code %d", end.ExitCode)
}

func messageOf(event *api.TaskEvent) string { return cmp.Or(event.DisplayMessage, event.Message) }

// steady makes one short line of a text from Nomad, without its volatile parts.
func steady(text string) string {
	line := strings.Join(strings.Fields(text), " ")
	return shortened(volatile.ReplaceAllString(line, "*"))
}

func shortened(text string) string {
	if runes := []rune(text); len(runes) > maxCauseLength {
		return string(runes[:maxCauseLength]) + "..."
	}
	return text
}

// neverEnds reports whether Nomad would go on trying the troubled task, and not fail its allocation.
func neverEnds(alloc *api.Allocation, trouble taskTrouble) bool {
	if !trouble.found() || trouble.awaitsTemplate {
		return trouble.awaitsTemplate
	}
	restart := restartPolicy(group(alloc), trouble.task)
	// The count of attempts begins anew with each interval.
	outlastsInterval := time.Duration(value(restart.Attempts))*value(restart.Delay) > value(restart.Interval)
	return value(restart.Mode) == api.RestartPolicyModeDelay || outlastsInterval
}
