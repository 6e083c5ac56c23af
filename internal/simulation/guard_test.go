package simulation

import (
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

func TestAWatchThatIsBehindEndsNoHold(t *testing.T) {
	job := model.App{Name: "job", Kind: model.Single, Replicas: 1, Grace: 2 * time.Second, RunsFor: time.Hour}
	play(t, events.Kubernetes, job, func(s scene) {
		guard := s.installGuard(events.Guard{Gentle: true, Hold: true}, 1)
		guard.addReplica(host{})
		time.Sleep(2 * time.Second)
		first := guard.startTool(karpenter, "")
		first.endsWithin(10 * time.Second)
		first.giveUp()
		<-first.done

		const lag = 4 * time.Second
		guard.judge.lagged(lag)
		s.kube.LagWatches(kubemodel.Nodes, lag)
		guard.judge.reopened()
		s.cluster.Reopen()
		time.Sleep(time.Second)
		second := guard.startTool(karpenter, "")
		if second.endsWithin(longEnough) || strings.Contains(s.oracle.transcript(), "allclear-guard-running.n1 is deleted") {
			t.Error("the hold ended while the node was closed")
		}
		second.giveUp()
		<-second.done
		guard.judge.reopened()
		s.cluster.Reopen()
	})
}
