package fsm

import (
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
)

// lateness holds the moments past a grace period at which a stop's blocker is brought up to date. Each costs an event.
var lateness = []time.Duration{
	5 * time.Second, 10 * time.Second, 20 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute,
	10 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour, 6 * time.Hour, 24 * time.Hour,
}

// overdue returns by how much the workload's stop is at least late, and when that next changes, if it does.
func (m *member) overdue(now time.Time) (late time.Duration, next time.Time) {
	asked := m.askedAt
	if asked.IsZero() {
		return 0, time.Time{}
	}
	const clockSlack = time.Minute
	if !m.DeletedAt.IsZero() && asked.Sub(m.DeletedAt) > clockSlack { // it was asked before the drain began
		asked = m.DeletedAt
	}
	for _, step := range lateness {
		if at := asked.Add(time.Duration(m.Grace) + step); now.Before(at) {
			return late, at
		}
		late = step
	}
	return late, time.Time{}
}

func (d *Drain) explainStopping(m *member) string {
	graceUnknown := m.Recordless && m.Grace == 0
	if graceUnknown {
		return withNote("is stopping, and nothing says for how long it may", m.Detail) + "; if that lasts, look on " + m.Host
	}
	late, _ := m.overdue(d.now)
	if late == 0 {
		return withNote("asked to stop, with a grace period of "+m.Grace.String(), m.Detail)
	}
	advice := "; the kubelet should have killed it, so the kubelet or the container runtime of " + m.Host + " may hang, or a volume does not unmount: look there, and restart what hangs"
	if d.opened.Target.Kind.Orchestrator() == events.Nomad {
		advice = "; unless a poststop task is at work, Nomad's client or the task's driver on " + m.Host + " may hang: look there, and restart what hangs"
	}
	return withNote(fmt.Sprintf("is overdue, more than %s past its grace period of %s", late, m.Grace), m.Detail) + advice
}
