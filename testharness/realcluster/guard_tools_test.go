//go:build realcluster

package realcluster

import (
	"testing"
	"time"
)

// work is what a careless drain hurts: a Service's only pod, a Job, and a pod whose process outlives its record.
type work struct {
	web, job, vanishing pod
	finishJob           func()
	traffic             *traffic
}

func (k cluster) startWork(t *testing.T) (w work) {
	t.Helper()
	k.createPod(t, "vanishing", held)
	w.job, w.finishJob = k.startJob(t, "report")
	w.web = k.onNode1(t, "web", nil, serving)
	w.vanishing = k.awaitPod(t, "vanishing", node1)
	w.traffic = k.sendTraffic(t, "web")
	return w
}

func (k cluster) requireUnhurt(t *testing.T, w work) {
	t.Helper()
	t.Logf("lost %d of %d requests", w.traffic.lost.Load(), w.traffic.sent.Load())
	equal(t, "the requests lost", w.traffic.lost.Load(), 0)
	equal(t, "the Job's being cut off", w.job.asked(), false)
}

// requireEndedBefore takes the moment at which a tool went on.
func (w work) requireEndedBefore(t *testing.T, wentOn time.Time) {
	t.Helper()
	for _, p := range []pod{w.web, w.job, w.vanishing} {
		p.endedBefore(t, wentOn)
	}
	t.Logf("the tool went on %s after the force-deleted process ended", wentOn.Sub(w.vanishing.lastSign(t)).Round(100*time.Millisecond))
}
