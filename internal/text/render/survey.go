package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/allclear-io/allclear/internal/core/wire"
)

// Survey writes each application's outcome and reason, with any remedy under it, and then their counts.
func Survey(w io.Writer, rows []wire.Survival) {
	if len(rows) == 0 {
		Linef(w, "no pod runs there, so there is nothing to judge")
		return
	}
	counts := map[wire.Outcome]int{}
	for _, row := range rows {
		counts[row.Outcome]++
		Linef(w, "%-8s  %s %s/%s: %s", row.Outcome, row.Kind, row.Namespace, row.Name, row.Reason)
		if row.Remedy != "" {
			Linef(w, "%-8s  to mend that, %s", "", row.Remedy)
		}
	}
	var totals []string
	for _, outcome := range slices.Backward(wire.Outcomes) {
		if counts[outcome] > 0 {
			totals = append(totals, fmt.Sprintf("%d %s", counts[outcome], outcome))
		}
	}
	Linef(w, "in the drain of any one node: %s; nothing was changed", strings.Join(totals, ", "))
}
