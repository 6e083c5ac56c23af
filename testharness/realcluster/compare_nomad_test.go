//go:build realcluster

package realcluster

import (
	"bufio"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

// drainObserved has nomad node drain, with those flags, drain the first node while allclear watches.
// Unless it is detached, that command runs the monitor of -monitor from the drain's first moment.
func (n nomad) drainObserved(t *testing.T, a alloc, flags ...string) *row {
	t.Helper()
	r := observe(t, nomadTarget, a.uid)
	index := n.node(t, nodeID1).ModifyIndex
	r.follow(nomadStatusColumn, func() (string, bool) {
		for {
			node, meta, err := n.api.Nodes().Info(nodeID1, (&nomadapi.QueryOptions{WaitIndex: index}).WithContext(t.Context()))
			if err != nil {
				return "no answer", false
			}
			index = meta.LastIndex
			if node.SchedulingEligibility == nomadapi.NodeSchedulingIneligible && node.LastDrain != nil && node.DrainStrategy == nil {
				return string(node.LastDrain.Status), node.LastDrain.Status == nomadapi.DrainStatusComplete
			}
		}
	})

	monitor := exec.CommandContext(t.Context(), "nomad", slices.Concat([]string{"node", "drain", "-enable", "-yes"}, flags, []string{nodeID1})...)
	output, err := monitor.StdoutPipe()
	must(t, err)
	monitor.Stderr = monitor.Stdout
	must(t, monitor.Start())
	r.follow(nomadMonitorColumn, func() (string, bool) {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if strings.Contains(lines.Text(), "Drain complete") {
				r.note(nomadMonitorColumn, `"Drain complete"`, true)
			}
		}
		if err := monitor.Wait(); err != nil {
			return err.Error(), false
		}
		return "exit 0", true
	})
	return r
}

func (n nomad) compareStop(t *testing.T, name, kind string, flags ...string) {
	t.Helper()
	n.run(t, name, func(t *testing.T) {
		a := n.startJob(t, strings.ToLower(strings.NewReplacer(" ", "-", ",", "", "`", "").Replace(name)), slow, ofType(kind))
		r := n.drainObserved(t, a, flags...)
		a.stopSlowly(t)
		r.finish(t, name, a.life)
	})
}

func TestCompareNomad150(t *testing.T) {
	onlyForComparison(t)
	onNomad(t, func(n nomad) {
		n.compareStop(t, "Nomad 1.5.0, service job", nomadapi.JobTypeService)
	}, "NOMAD_VERSION=1.5.0")
}

func TestCompareNomad163(t *testing.T) {
	onlyForComparison(t)
	onNomad(t, func(n nomad) {
		n.compareStop(t, "Nomad 1.6.3, service job", nomadapi.JobTypeService)
		n.compareStop(t, "Nomad 1.6.3, system job", nomadapi.JobTypeSystem)
		n.compareStop(t, "Nomad 1.6.3, deadline reached", nomadapi.JobTypeBatch, "-deadline", "3s")
		n.compareStop(t, "Nomad 1.6.3, `-force`", nomadapi.JobTypeService, "-force")

		n.run(t, "poststop", func(t *testing.T) {
			db := n.startJob(t, "db", withPoststop)
			r := n.drainObserved(t, db)
			await(t, "the poststop task to start", db.task("cleanup").started)
			db.task("cleanup").stopSlowly(t)
			r.finish(t, "Nomad 1.6.3, poststop task", db.life, db.task("cleanup"))
		})

		n.run(t, "cancelled", func(t *testing.T) {
			report := n.startJob(t, "report", slow, ofType(nomadapi.JobTypeBatch))
			r := n.drainObserved(t, report)
			await(t, "the drain to begin", func() bool { return n.node(t, nodeID1).DrainStrategy != nil })
			time.Sleep(2 * time.Second) // The monitor says nothing of a drain that it never saw.
			n.stopDrain(t, false)
			_, _, err := n.api.Jobs().Deregister(report.job, false, nil)
			must(t, err)
			report.stopSlowly(t)
			r.finish(t, "Nomad 1.6.3, drain cancelled, then the job stopped", report.life)
		})
	}, "NOMAD_VERSION=1.6.3")
}
