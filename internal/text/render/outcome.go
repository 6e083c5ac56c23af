package render

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Outcome says how a drain ended, and whom it hurt, on one line of plain text.
func Outcome(v events.Verdict) string {
	endedAt := v.EndedAt.Local().Format(time.DateTime)
	parts := []string{fmt.Sprintf("%s %s %s (%s) drain %s", endedAt, Target(v.Target), v.State, cmp.Or(string(v.Evidence), v.Reason), v.ID)}
	shown := v.Harm[:min(len(v.Harm), maxNames)]
	for _, harm := range shown {
		parts = append(parts, "harm: "+harm.Workload+" "+harm.Message)
	}
	if more := v.Counts.Harm - len(shown); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return Plain(strings.Join(parts, "; "))
}
