package render

import (
	"fmt"
	"io"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Forecast writes what a drain would do and meet.
func Forecast(w io.Writer, forecast wire.Forecast) {
	planned := map[string]bool{}
	for _, step := range forecast.Plan {
		planned[step.Workload] = true
		Linef(w, "%s", stepLine(step, forecast.Plan[len(forecast.Plan)-1].Wave > 1))
	}
	for _, name := range forecast.Stops {
		if !planned[name] {
			Linef(w, "would stop %s", name)
		}
	}
	for _, name := range forecast.Ignores {
		Linef(w, "would ignore %s", name)
	}
	for _, severity := range []wire.Severity{wire.Refuses, wire.Blocks, wire.Warns} {
		for _, finding := range forecast.With(severity) {
			Linef(w, "%s: %s: %s", severity, finding.Reason, finding)
		}
	}
	var fitting int
	for _, placement := range forecast.Placements {
		if placement.Fits == wire.Fits {
			fitting++
		}
	}
	if len(forecast.Placements) > 0 {
		Linef(w, "%d of %d replacements fit on other nodes", fitting, len(forecast.Placements))
	}
	outlook := "would drain"
	if forecast.WouldBlock() {
		outlook = "would block"
	}
	Linef(w, "%s %s: %d to stop, in at most %s by their grace periods; nothing was changed",
		Target(forecast.Target), outlook, len(forecast.Stops), Duration(forecast.Longest))
}

func stepLine(step fsm.Step, inWaves bool) string {
	line := "would stop " + step.Workload
	switch {
	case step.Treatment == fsm.ReplaceFirst:
		line += " once its replacement, started first, is ready"
	case step.Treatment == fsm.Wait:
		line = "would wait for " + step.Workload + ": " + step.Hold.Message
	case step.Hold != nil && step.Hold.Reason == events.ReasonDisruptionBudget:
		line = "would wait for " + step.Workload + ": " + step.Hold.Message
	case step.Note != "":
		line += ", " + step.Note
	}
	if inWaves {
		return fmt.Sprintf("wave %d: %s", step.Wave, line)
	}
	return line
}
