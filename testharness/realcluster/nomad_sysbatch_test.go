//go:build realcluster

package realcluster

import (
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

func TestNomadSysbatchIsBatchWork(t *testing.T) {
	onNomad(t, func(n nomad) {
		sweep := n.startJob(t, "sweep", ofType(nomadapi.JobTypeSysbatch))
		metrics := n.startJob(t, "metrics", ofType(nomadapi.JobTypeSystem))
		a := newAllclear(t)
		a.forecast(t, 0, nomadTarget, "--ignore-system").finds(t, "warns", "Running", "batch work")

		d := a.drain(t, nomadTarget, "--ignore-system")
		v := d.explains(t, "Running", "batch work")
		equal(t, "the status of sweep", v.workload(sweep.uid).Status, "running")
		_, _, err := n.api.Jobs().Deregister("sweep", false, nil)
		must(t, err)
		v = d.ends(t, exitComplete)
		requireNomadClear(t, v, "confirmed", sweep)
		equal(t, "the status of metrics", v.workload(metrics.uid).Status, "ignored")
	})
}
