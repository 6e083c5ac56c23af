package render

import (
	"io"
	"slices"

	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/store/archive"
)

const howToMendLog = "To get the lost events back, stop whatever uses the store and run: allclear rebuild --from BACKUP\n" +
	"If no backup has them, run: allclear rebuild --accept-loss"

// Logs counts drains, and rolls if there are any.
func Logs(drains, rolls int) string {
	if rolls == 0 {
		return plural(drains, "drain")
	}
	return plural(drains, "drain") + " and " + plural(rolls, "roll")
}

// Faults writes a line for each.
func Faults(w io.Writer, faults []archive.Fault) {
	for _, fault := range faults {
		switch {
		case fault.Roll != "":
			Linef(w, "damaged %s: roll %s: %s", fault.Part, fault.Roll, fault.Message)
		case fault.Drain == "":
			Linef(w, "damaged %s: %s", fault.Part, fault.Message)
		case fault.Target == "":
			Linef(w, "damaged %s: drain %s: %s", fault.Part, fault.Drain, fault.Message)
		default:
			Linef(w, "damaged %s: drain %s of %s: %s", fault.Part, fault.Drain, fault.Target, fault.Message)
		}
	}
}

// Findings writes what a check of the store found, and what to do about it.
func Findings(w io.Writer, findings archive.Findings) {
	Faults(w, findings.Faults)
	for _, part := range findings.Unchecked {
		Linef(w, "not checked: %s", part)
	}
	switch {
	case len(findings.Faults) == 0:
		Linef(w, "checked %s, and found no damage", Logs(findings.Drains, findings.Rolls))
	case slices.ContainsFunc(findings.Faults, func(f archive.Fault) bool { return f.Part == port.PartLog || f.Part == port.PartRolls }):
		Linef(w, "checked %s, and the log is damaged", Logs(findings.Drains, findings.Rolls))
		_, _ = io.WriteString(w, howToMendLog+"\n")
	default:
		Linef(w, "checked %s. The log is whole, and this makes the rest again from it: allclear rebuild", Logs(findings.Drains, findings.Rolls))
	}
}

// Rebuilt writes what a rebuild did, and what it could not mend.
func Rebuilt(w io.Writer, rebuilt archive.Rebuilt) {
	for _, id := range rebuilt.Disarmed {
		Linef(w, "drain %s was open, and now only observes; to go on with it, run its drain command again", id)
	}
	for _, id := range rebuilt.Unfinished {
		Linef(w, "roll %s was unfinished in the backup; resuming it repeats any hook that has run since, so look at its nodes first", id)
	}
	Faults(w, rebuilt.Faults)
	if len(rebuilt.Faults) > 0 {
		_, _ = io.WriteString(w, howToMendLog+"\n")
	}
	Linef(w, "rebuilt the projections of %s", Logs(rebuilt.Drains, rebuilt.Rolls))
}
