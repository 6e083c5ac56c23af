//go:build realcluster

package realcluster

import (
	"os"
	"slices"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

func mainTask(j *nomadapi.Job) *nomadapi.Task { return j.TaskGroups[0].Tasks[0] }

func restartsForEver(j *nomadapi.Job) {
	j.TaskGroups[0].RestartPolicy = &nomadapi.RestartPolicy{
		Attempts: new(1), Delay: new(time.Second), Interval: new(5 * time.Second), Mode: new(nomadapi.RestartPolicyModeDelay),
	}
}

func crashes(j *nomadapi.Job) { j.TaskGroups[0].Tasks[0] = task("main", "exit 3") }

func crashesOnSecondNode(j *nomadapi.Job) {
	j.TaskGroups[0].Tasks[0] = task("main", `case $LIFE in `+node2+`*) exit 3;; esac; `+lifeScript(rigPath("host"), false))
	j.TaskGroups[0].Migrate = &nomadapi.MigrateStrategy{MinHealthyTime: new(time.Second)} // so that the crash comes first
	j.Update = &nomadapi.UpdateStrategy{MinHealthyTime: new(time.Millisecond)}
}

// lacksArtifact asks the cluster's own server for a file that it does not have.
func lacksArtifact(j *nomadapi.Job) {
	mainTask(j).Artifacts = []*nomadapi.TaskArtifact{{GetterSource: new(os.Getenv("NOMAD_ADDR") + "/v1/no-such-file")}}
}

func lacksVariableOn(node string) jobOption {
	text := `{{ if eq (env "node.unique.name") "` + node + `" }}{{ with nomadVar "nomad/jobs" }}{{ .x }}{{ end }}{{ end }}`
	return func(j *nomadapi.Job) {
		mainTask(j).Templates = []*nomadapi.Template{{DestPath: new("local/x"), EmbeddedTmpl: &text}}
	}
}

func cpu(mhz int) jobOption { return func(j *nomadapi.Job) { mainTask(j).Resources.CPU = &mhz } }

func onePerNode(j *nomadapi.Job) {
	j.Constrain(nomadapi.NewConstraint("", nomadapi.ConstraintDistinctHosts, "true"))
}

func onSecondNode(j *nomadapi.Job) { j.Constraints[0].RTarget = nodeID2 }

// startHealthy runs that many allocations on the first node, until Nomad has judged them.
func (n nomad) startHealthy(t *testing.T, name string, count int, options ...jobOption) {
	t.Helper()
	n.setEligible(t, nodeID2, false)
	n.register(t, name, append(options, copies(count))...)
	for _, a := range n.awaitAllocs(t, name, node1, count) {
		await(t, name+" to be healthy", func() bool {
			status := n.record(t, a).DeploymentStatus
			return status != nil && status.Healthy != nil && *status.Healthy
		})
	}
	n.setEligible(t, nodeID2, true)
}

func (n nomad) awaitTaskEvent(t *testing.T, job, kind string) {
	t.Helper()
	await(t, job+" to report "+kind, func() bool {
		return slices.ContainsFunc(n.allocations(t), func(a *nomadapi.AllocationListStub) bool {
			state := a.TaskStates["main"]
			return a.JobID == job && state != nil && state.State == "pending" &&
				slices.ContainsFunc(state.Events, func(event *nomadapi.TaskEvent) bool { return event.Type == kind })
		})
	})
}

func TestNomadCauses(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "batch work that cannot finish", func(t *testing.T) {
			n.register(t, "crash", ofType("batch"), crashes, restartsForEver)
			n.register(t, "fetch", ofType("batch"), lacksArtifact, restartsForEver)
			n.register(t, "render", ofType("batch"), lacksVariableOn(node1))
			n.awaitTaskEvent(t, "fetch", nomadapi.TaskArtifactDownloadFailed)
			n.awaitTaskEvent(t, "render", "Template")
			a := newAllclear(t)
			a.forecast(t, exitOpen, nomadTarget, "--gentle")
			mentions(t, a.run(t, 0, "check", nomadTarget, "--force").stdout.String(), "cut off")

			d := a.drain(t, nomadTarget, "--no-deadline")
			d.explains(t, "Running", "its task main exits with code 3; Nomad keeps trying")
			d.explains(t, "Running", "cannot start: Failed Artifact Download")
			d.explains(t, "Running", "waits for a template: Missing: nomad.var")
		})

		n.run(t, "replacements lack room, or fail", func(t *testing.T) {
			n.register(t, "resident", onSecondNode, cpu(8000))
			n.awaitAllocs(t, "resident", node2, 1)
			n.startHealthy(t, "left", 1, movable, cpu(8000))
			a := newAllclear(t)
			a.forecast(t, 0, nomadTarget, "--wait-replacements")
			n.startHealthy(t, "right", 1, movable, cpu(8000))
			mentions(t, a.run(t, exitOpen, "check", nomadTarget, "--wait-replacements").stdout.String(), "together", "exhausted (cpu)")

			n.startHealthy(t, "fragile", 1, movable, crashesOnSecondNode, restartsForEver)
			d := a.drain(t, nomadTarget, "--wait-replacements")
			d.explains(t, "ReplacementNotReady", "cannot be scheduled yet: nodes are exhausted (cpu)")
			d.explains(t, "ReplacementNotReady", "is not healthy: its task main exits with code 3")
		})

		n.run(t, "a roll leaves no node open", func(t *testing.T) {
			n.startHealthy(t, "web", 1, movable)
			a := newAllclear(t)
			both := []string{"check", nomadTarget, "nomad-node/" + node2, "--wait-replacements"}
			mentions(t, a.run(t, exitOpen, both...).stdout.String(), "no other node")
			a.run(t, 0, append(both, "--restore")...)
		})

		// This one comes last, as its jobs are left running.
		t.Run("groups of two stall", func(t *testing.T) {
			n.startHealthy(t, "pair", 2)
			a := newAllclear(t)
			a.forecast(t, exitOpen, nomadTarget, "--no-deadline").finds(t, "blocks", "ReplacementNotReady", "max_parallel of 1", "constraint")
			a.forecast(t, 0, nomadTarget).finds(t, "warns", "ReplacementNotReady", "until Nomad's deadline")

			// These are short already. Nomad's drainer may outrun its scheduler, and take a second of a whole group.
			n.register(t, "lone", copies(2), onePerNode)
			n.register(t, "fussy", copies(2), movable, onePerNode, lacksVariableOn(node2))
			n.awaitAllocs(t, "lone", node1, 1)
			n.awaitAllocs(t, "fussy", node1, 1)
			d := a.drain(t, nomadTarget, "--no-deadline")
			d.explains(t, "Running", "ruled out by the constraint ${node.unique.id} = "+nodeID1)
			d.explains(t, "Running", "is not healthy: its task main waits for a template")
		})
	})
}
