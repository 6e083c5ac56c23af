package simulation

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
	"github.com/allclear-io/allclear/internal/simulation/nomadmodel"
	"github.com/allclear-io/allclear/internal/store/memstore"
)

// cluster is what both models offer.
type cluster interface {
	http.Handler
	Run(context.Context)
	Truth() model.Truth
	Deploy(model.App)
	Deny(rights ...string)
	SetFull(bool)

	Freeze()
	PowerOff()
	Revive()
	KillLost()
	DropRecords(app string)

	Drain()
	Reopen()
	Stop(app string)
	Unblock()
	ForceDetach()
}

// World is one cluster, one store, and the allclear processes that share them. It must be made and
// used in a synctest bubble, by one goroutine.
type World struct {
	orchestrator events.Orchestrator
	cluster      cluster
	// One of kube and nomad is the cluster, and the other nil.
	kube  *kubemodel.Cluster
	nomad *nomadmodel.Cluster
	store *memstore.Store
	// target is what commands drain, which at first is the node.
	target, node    events.Target
	faultsStoppedAt time.Time

	ctx       context.Context
	stop      context.CancelFunc
	running   sync.WaitGroup
	processes []*process
	oracle    *oracle
	// rolls is nil unless the world has a pool.
	rolls *rollOracle
}

// NewWorld returns a world in which commands drain the node, until they are aimed elsewhere.
func NewWorld(orchestrator events.Orchestrator) *World {
	w := &World{orchestrator: orchestrator, store: memstore.New(), oracle: newOracle()}
	if orchestrator == events.Kubernetes {
		w.kube = kubemodel.New()
		w.cluster = w.kube
		w.kube.Changed = w.oracle.changed
		w.node = events.Target{Kind: events.KindNode, Name: model.Node}
	} else {
		w.nomad = nomadmodel.New()
		w.cluster = w.nomad
		w.nomad.Changed = w.oracle.changed
		w.node = events.Target{Kind: events.KindNomadNode, Name: model.Node}
	}
	w.target = w.node
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.running.Go(func() { w.cluster.Run(w.ctx) })
	return w
}

// aimAt has commands drain an app.
func (w *World) aimAt(app string) {
	w.target = events.Target{Kind: events.KindDeployment, Namespace: kubemodel.Namespace, Name: app}
	if w.nomad != nil {
		w.target = events.Target{Kind: events.KindNomadJob, Namespace: nomadmodel.Namespace, Name: app}
	}
}

func (w *World) deploy(app model.App) {
	w.oracle.note("deploy %+v", app)
	w.cluster.Deploy(app)
}

// do notes a step, and takes it.
func (w *World) do(step string, take func()) {
	w.oracle.note("%s", step)
	take()
}

func (w *World) deny(rights ...string) {
	w.do(fmt.Sprint("deny the rights ", rights), func() { w.cluster.Deny(rights...) })
}

// Close ends every process, and returns what the oracle found.
func (w *World) Close() Result {
	w.stop()
	w.running.Wait()
	time.Sleep(time.Minute) // a bubble must outlast its last timer
	return w.oracle.result()
}
