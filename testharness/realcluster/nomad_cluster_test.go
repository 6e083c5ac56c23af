//go:build realcluster

package realcluster

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

const (
	nomadTarget = "nomad-node/" + node1
	// scripts/nomad gives its clients these IDs.
	nodeIDPrefix = "c0ffee"
	nodeID1      = nodeIDPrefix + "01-0000-4000-8000-000000000000"
	nodeID2      = nodeIDPrefix + "02-0000-4000-8000-000000000000"

	// quickToLose has Nomad call a silent client down within about ten seconds, and slowToLose not within a test.
	quickToLose = "SERVER_HCL=min_heartbeat_ttl = \"2s\"\nheartbeat_grace = \"7s\""
	slowToLose  = "SERVER_HCL=heartbeat_grace = \"10m\""
)

// nomad is an administrator's view of a throwaway Nomad cluster.
type nomad struct {
	api *nomadapi.Client
}

// onNomad runs body beside a cluster of its own, with one server and two clients. Settings are those
// of scripts/nomad.
func onNomad(t *testing.T, body func(n nomad), settings ...string) {
	t.Helper()
	sealed(t, "nomad", append([]string{slowToLose}, settings...), func() {
		api, err := nomadapi.NewClient(nomadapi.DefaultConfig())
		must(t, err)
		t.Cleanup(func() {
			if t.Failed() {
				showClientLog(t)
				noteUnaskedLosses(t)
			}
		})
		body(nomad{api})
	})
}

// showClientLog helps to tell Nomad's faults from allclear's. The log goes with the cluster.
func showClientLog(t *testing.T) {
	const shownBytes = 3000
	log, err := os.ReadFile(rigPath(node1 + ".log"))
	must(t, err)
	t.Logf("the first client's log ends:\n%s", log[max(0, len(log)-shownBytes):])
}

// killedExecutors counts the tasks that this cluster's test has made its driver lose.
var killedExecutors int

// noteUnaskedLosses looks for a race in Nomad: as a task stops, its driver may end the executor before it has
// read the exit. That leaves the events of a lost task, so allclear rightly holds the node for a person.
func noteUnaskedLosses(t *testing.T) {
	loss := regexp.MustCompile(`Task event: .* type=Terminated .*executor: error waiting on process`)
	files, err := filepath.Glob(rigPath("node-*.log"))
	must(t, err)
	losses := 0
	for _, file := range files {
		log, err := os.ReadFile(file)
		must(t, err)
		losses += len(loss.FindAll(log, -1))
	}
	if losses > killedExecutors {
		t.Log(spoiledCluster, "Nomad lost a task by itself")
	}
}

// run runs a subtest that shares the cluster, then stops its jobs and reopens the nodes.
func (n nomad) run(t *testing.T, name string, body func(t *testing.T)) {
	t.Helper()
	t.Run(name, body)
	jobs, _, err := n.api.Jobs().List(&nomadapi.QueryOptions{Namespace: nomadapi.AllNamespacesNamespace})
	must(t, err)
	for _, job := range jobs {
		if !job.Stop {
			_, _, err := n.api.Jobs().DeregisterOpts(job.ID, &nomadapi.DeregisterOptions{NoShutdownDelay: true},
				&nomadapi.WriteOptions{Namespace: job.Namespace})
			must(t, err)
		}
	}
	await(t, "an empty cluster", func() bool {
		for _, l := range livingProcesses() {
			l.release(t)
		}
		return len(livingProcesses()) == 0 && !slices.ContainsFunc(n.allocations(t), func(a *nomadapi.AllocationListStub) bool {
			return a.ClientStatus == nomadapi.AllocClientStatusPending || a.ClientStatus == nomadapi.AllocClientStatusRunning
		})
	})
	n.stopDrain(t, true)
	n.setEligible(t, nodeID1, true)
	n.setEligible(t, nodeID2, true)
}

func (n nomad) node(t *testing.T, id string) *nomadapi.Node {
	t.Helper()
	node, _, err := n.api.Nodes().Info(id, nil)
	must(t, err)
	return node
}

// eligible reports whether the first node takes new work.
func (n nomad) eligible(t *testing.T) bool {
	t.Helper()
	return n.node(t, nodeID1).SchedulingEligibility == nomadapi.NodeSchedulingEligible
}

func (n nomad) setEligible(t *testing.T, id string, eligible bool) {
	t.Helper()
	_, err := n.api.Nodes().ToggleEligibility(id, eligible, nil)
	must(t, err)
}

// startDrain drains the first node as nomad node drain does. A negative deadline is its -force.
func (n nomad) startDrain(t *testing.T, deadline time.Duration) {
	t.Helper()
	_, err := n.api.Nodes().UpdateDrain(nodeID1, &nomadapi.DrainSpec{Deadline: deadline}, false, nil)
	must(t, err)
}

func (n nomad) stopDrain(t *testing.T, markEligible bool) {
	t.Helper()
	_, err := n.api.Nodes().UpdateDrain(nodeID1, nil, markEligible, nil)
	must(t, err)
}

// awaitOwnVerdict waits until Nomad calls the first node's drain complete.
func (n nomad) awaitOwnVerdict(t *testing.T) {
	t.Helper()
	await(t, "Nomad to call the drain complete", func() bool {
		node := n.node(t, nodeID1)
		return node.SchedulingEligibility == nomadapi.NodeSchedulingIneligible &&
			node.LastDrain != nil && node.LastDrain.Status == nomadapi.DrainStatusComplete
	})
}

func (n nomad) allocations(t *testing.T) []*nomadapi.AllocationListStub {
	t.Helper()
	list, _, err := n.api.Allocations().List(&nomadapi.QueryOptions{Namespace: nomadapi.AllNamespacesNamespace})
	must(t, err)
	return list
}

func (n nomad) record(t *testing.T, a alloc) *nomadapi.Allocation {
	t.Helper()
	record, _, err := n.api.Allocations().Info(a.uid, &nomadapi.QueryOptions{Namespace: a.namespace})
	must(t, err)
	return record
}
