package port

import "time"

// Clock gives the time that events are stamped with. Machines' clocks differ, so the core measures a
// duration only between two readings of one Clock.
type Clock func() time.Time

// Now returns the system's time if the clock is nil.
func (c Clock) Now() time.Time {
	if c == nil {
		return time.Now()
	}
	return c()
}

// Since goes by the wall clock too, because the monotonic one stands still while a machine sleeps.
func (c Clock) Since(moment time.Time) time.Duration {
	now := c.Now()
	return max(now.Sub(moment), now.Sub(moment.Round(0)))
}

// Wall is Now without the monotonic reading, so that the time between two readings includes a machine's sleep.
func (c Clock) Wall() time.Time { return c.Now().Round(0) }
