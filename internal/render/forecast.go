package render

import (
	"io"

	"github.com/allclear-io/allclear/internal/wire"
)

// Forecast writes what a drain would do and meet.
func Forecast(w io.Writer, forecast wire.Forecast) {
	for _, name := range forecast.Stops {
		Linef(w, "would stop %s", name)
	}
	for _, name := range forecast.Ignores {
		Linef(w, "would ignore %s", name)
	}
	for _, severity := range []wire.Severity{wire.Refuses, wire.Blocks, wire.Warns} {
		for _, finding := range forecast.With(severity) {
			Linef(w, "%s: %s: %s", severity, finding.Reason, finding)
		}
	}
	outlook := "would drain"
	if forecast.WouldBlock() {
		outlook = "would block"
	}
	Linef(w, "%s %s: %d to stop, in at most %s by their grace periods; nothing was changed",
		Target(forecast.Target), outlook, len(forecast.Stops), Duration(forecast.Longest))
}
