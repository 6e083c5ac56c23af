package simulation

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// listTime is how long a tool takes from its closing of the node to its first list.
const listTime = 20 * time.Millisecond

// tool is a model of another program's drain. Its drain returns when that would go on, or once the context ends.
type tool struct {
	user  string
	close func(*kubemodel.Cluster)
	drain func(*toolRun, context.Context)
	// listsOnce tools never see a guard pod that is made later.
	listsOnce bool
}

var (
	kubectl    = tool{"kubectl", func(c *kubemodel.Cluster) { c.Cordon("kubectl") }, (*toolRun).retryByName, true}
	clusterAPI = tool{"cluster-api", func(c *kubemodel.Cluster) { c.Cordon("manager") }, (*toolRun).evictInPasses, false}
	karpenter  = tool{"karpenter", (*kubemodel.Cluster).Disrupt, (*toolRun).evictInTiers, false}
)

// toolRun is one drain by a tool.
type toolRun struct {
	tool
	guard *guardService
	// spares, unless empty, is the app whose pods it leaves.
	spares string
	// isRerun is set if a run was given up since the node closed.
	isRerun bool
	giveUp  context.CancelFunc
	done    chan struct{}
}

func (g *guardService) startTool(t tool, spares string) *toolRun {
	ctx, cancel := context.WithCancel(g.ctx)
	run := &toolRun{tool: t, guard: g, spares: spares, giveUp: cancel, done: make(chan struct{})}
	g.judge.began(run)
	t.close(g.kube)
	g.running.Go(func() {
		defer close(run.done)
		defer cancel()
		model.Sleep(ctx, listTime)
		t.drain(run, ctx)
		if ctx.Err() == nil {
			g.judge.wentOn(run, g.kube.Truth())
		}
	})
	return run
}

func (r *toolRun) endsWithin(limit time.Duration) bool {
	select {
	case <-r.done:
		return true
	case <-time.After(limit):
		return false
	}
}

// list returns the pods that the tool waits for.
func (r *toolRun) list(skips func(kubemodel.Record) bool) []kubemodel.Record {
	pods := slices.DeleteFunc(r.guard.kube.Records(), func(pod kubemodel.Record) bool {
		return r.spares != "" && pod.App == r.spares || skips(pod)
	})
	// Real lists are sorted by namespace, so the guard's pod may have any place.
	if len(pods)%2 == 0 {
		slices.Reverse(pods)
	}
	r.guard.judge.listed(pods)
	return pods
}

func skipsNone(kubemodel.Record) bool { return false }

func uidsOf(pods []kubemodel.Record) (uids []string) {
	for _, pod := range pods {
		uids = append(uids, pod.UID)
	}
	return uids
}

// retryByName is kubectl's library: it lists once, evicts all at the same time, and waits for each record to go.
func (r *toolRun) retryByName(ctx context.Context) {
	pods := r.list(skipsNone)
	var evictions sync.WaitGroup
	for _, pod := range pods {
		evictions.Go(func() {
			for !r.guard.evict(ctx, r, pod, uidsOf(pods)) {
				if !model.Sleep(ctx, 5*time.Second) {
					return
				}
			}
			for r.guard.uidOf(pod) == pod.UID {
				if !model.Sleep(ctx, time.Second) {
					return
				}
			}
		})
	}
	evictions.Wait()
}

// evictInPasses is Cluster API: it lists for each pass, and evicts one pod after another.
func (r *toolRun) evictInPasses(ctx context.Context) {
	for {
		pods := r.list(skipsNone)
		if len(pods) == 0 {
			return
		}
		for _, pod := range pods {
			if pod.DueAt.IsZero() {
				r.guard.evict(ctx, r, pod, uidsOf(pods))
			}
		}
		if !model.Sleep(ctx, 20*time.Second) {
			return
		}
	}
}

// evictInTiers is Karpenter: it lists each second, and queues critical pods only once the others have gone.
func (r *toolRun) evictInTiers(ctx context.Context) {
	skips := func(pod kubemodel.Record) bool {
		isOverdue := !pod.DueAt.IsZero() && time.Since(pod.DueAt) > time.Minute
		return pod.Finished || isOverdue
	}
	var evictions sync.WaitGroup
	defer evictions.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	queued := map[string]bool{}
	for pause := 5 * time.Second; model.Sleep(ctx, pause); pause = time.Second {
		pods := r.list(skips)
		if len(pods) == 0 {
			return
		}
		ordinaryAreLeft := slices.ContainsFunc(pods, func(pod kubemodel.Record) bool { return !pod.Critical })
		tier := slices.DeleteFunc(pods, func(pod kubemodel.Record) bool {
			return pod.Critical && ordinaryAreLeft || pod.Protected || !pod.DueAt.IsZero()
		})
		for _, pod := range tier {
			if !queued[pod.UID] {
				queued[pod.UID] = true
				evictions.Go(func() { r.evictWithBackOff(ctx, pod, uidsOf(tier)) })
			}
		}
	}
}

// evictWithBackOff leaves a namesake alone, as Karpenter's precondition does.
func (r *toolRun) evictWithBackOff(ctx context.Context, pod kubemodel.Record, toGo []string) {
	for pause := 100 * time.Millisecond; r.guard.uidOf(pod) == pod.UID; pause = min(2*pause, 10*time.Second) {
		if r.guard.evict(ctx, r, pod, toGo) || !model.Sleep(ctx, pause) {
			return
		}
	}
}
