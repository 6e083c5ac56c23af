//go:build realcluster

package realcluster

import (
	"slices"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

// alloc is an allocation that has started, with the life of its main task.
type alloc struct {
	life
	uid, namespace, job, node string
}

func (a alloc) task(name string) life { return life(a.node + "_" + a.uid + "_" + name) }

type jobOption func(*nomadapi.Job)

// slow keeps the main task running after SIGTERM, until the test releases it.
func slow(j *nomadapi.Job) {
	j.TaskGroups[0].Tasks[0] = task("main", lifeScript(rigPath("host"), true))
}

// withPoststop adds a poststop task named cleanup, which runs until the test releases it.
func withPoststop(j *nomadapi.Job) {
	cleanup := task("cleanup", `echo >"`+rigPath("host")+`/$LIFE.asked"; `+lifeScript(rigPath("host"), true))
	cleanup.Lifecycle = &nomadapi.TaskLifecycle{Hook: nomadapi.TaskLifecycleHookPoststop}
	j.TaskGroups[0].AddTask(cleanup)
}

func withMigratingDisk(j *nomadapi.Job) {
	j.TaskGroups[0].EphemeralDisk = &nomadapi.EphemeralDisk{Migrate: new(true), Sticky: new(true), SizeMB: new(400)}
}

// movable lets a replacement run on the second node.
func movable(j *nomadapi.Job) { j.Constraints = nil }

func ofType(kind string) jobOption { return func(j *nomadapi.Job) { j.Type = &kind } }

func inNamespace(name string) jobOption { return func(j *nomadapi.Job) { j.Namespace = &name } }

func copies(count int) jobOption { return func(j *nomadapi.Job) { j.TaskGroups[0].Count = &count } }

// task has a kill_timeout that outlasts the tests' patience, so no test passes merely because Nomad killed it.
func task(name, script string) *nomadapi.Task {
	return &nomadapi.Task{
		Name: name, Driver: "raw_exec", KillSignal: "SIGTERM", KillTimeout: new(5 * time.Minute),
		Config:    map[string]any{"command": "/bin/sh", "args": []string{"-c", script}},
		Env:       map[string]string{"LIFE": "${node.unique.name}_${NOMAD_ALLOC_ID}_" + name},
		Resources: &nomadapi.Resources{CPU: new(20), MemoryMB: new(32)},
		LogConfig: &nomadapi.LogConfig{MaxFiles: new(1), MaxFileSizeMB: new(1)},
	}
}

// register submits a service job that is bound to the first node, unless an option says otherwise.
func (n nomad) register(t *testing.T, name string, options ...jobOption) {
	t.Helper()
	job := &nomadapi.Job{
		ID: &name, Type: new(nomadapi.JobTypeService), Datacenters: []string{"dc1"},
		Constraints: []*nomadapi.Constraint{nomadapi.NewConstraint("${node.unique.id}", "=", nodeID1)},
		TaskGroups: []*nomadapi.TaskGroup{
			nomadapi.NewTaskGroup("app", 1).AddTask(task("main", lifeScript(rigPath("host"), false))),
		},
	}
	for _, option := range options {
		option(job)
	}
	if *job.Type == nomadapi.JobTypeService && job.Update == nil {
		// Nomad migrates no allocation before it has judged its health, which by default takes ten seconds.
		job.Update = &nomadapi.UpdateStrategy{MinHealthyTime: new(time.Millisecond)}
		job.TaskGroups[0].Migrate = &nomadapi.MigrateStrategy{MinHealthyTime: new(time.Millisecond)}
	}
	_, _, err := n.api.Jobs().Register(job, nil)
	must(t, err)
}

// startJob runs a job of one allocation on the first node, also if it is movable.
func (n nomad) startJob(t *testing.T, name string, options ...jobOption) alloc {
	t.Helper()
	n.setEligible(t, nodeID2, false)
	n.register(t, name, options...)
	started := n.awaitAllocs(t, name, node1, 1)[0]
	n.setEligible(t, nodeID2, true)
	return started
}

// awaitAllocs waits until that many allocations of a job run on that node.
func (n nomad) awaitAllocs(t *testing.T, job, node string, count int) []alloc {
	t.Helper()
	var found []alloc
	await(t, job+" to run on "+node, func() bool {
		found = nil
		for _, stub := range n.allocations(t) {
			a := alloc{uid: stub.ID, namespace: stub.Namespace, job: stub.JobID, node: stub.NodeName}
			a.life = a.task("main")
			if a.job == job && a.node == node && stub.ClientStatus == nomadapi.AllocClientStatusRunning {
				found = append(found, a)
			}
		}
		return len(found) == count && !slices.ContainsFunc(found, func(a alloc) bool { return !a.started() })
	})
	return found
}
