//go:build realcluster

package realcluster

import "testing"

// A client's uptime stands still between two collections, which must not look like a later boot.
func TestNomadCachedUptimeIsNoReboot(t *testing.T) {
	onNomad(t, func(n nomad) {
		p := newAllclear(t).run(t, exitTimedOut, "drain", nomadTarget, "--post-drain", "true", "--expect-reboot", "--reboot-timeout", "22s", "--restore")
		mentions(t, p.stderr.String(), "not booted")
		equal(t, "whether the node was reopened", n.eligible(t), false)
	}, "AGENT_HCL=telemetry {\ncollection_interval = \"60s\"\n}")
}
