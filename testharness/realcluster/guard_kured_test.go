//go:build realcluster

package realcluster

import (
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	kubectldrain "k8s.io/kubectl/pkg/drain"
)

// kured is kubectl's drain library with kured's settings, which leave out the pause between retries.
type kured struct {
	http.RoundTripper
	// evictions counts its requests, and heldForVanishing the refusals that name the force-deleted pod.
	evictions, heldForVanishing atomic.Int64

	done    atomic.Bool
	endedAt time.Time
	err     error
}

func (d *kured) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasSuffix(r.URL.Path, "/eviction") {
		d.evictions.Add(1)
	}
	return d.RoundTripper.RoundTrip(r)
}

// Write takes the library's errors, one to a call.
func (d *kured) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "really stopped: shop/vanishing") {
		d.heldForVanishing.Add(1)
	}
	return len(line), nil
}

func (k cluster) startKured(t *testing.T) *kured {
	t.Helper()
	d := &kured{}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	must(t, err)
	config.QPS = -1 // so that only the guard slows the retries
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		d.RoundTripper = next
		return d
	})
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	helper := &kubectldrain.Helper{
		Ctx: t.Context(), Client: client, Out: io.Discard, ErrOut: d,
		GracePeriodSeconds: -1, Force: true, DeleteEmptyDirData: true, IgnoreAllDaemonSets: true,
	}
	k.kubectl(t, "annotate", "node", node1, "weave.works/kured-reboot-in-progress=now")
	must(t, kubectldrain.RunCordonOrUncordon(helper, k.node(t, node1), true))
	go func() {
		d.err = kubectldrain.RunNodeDrain(helper, node1)
		d.endedAt = time.Now()
		d.done.Store(true)
	}()
	return d
}

// The guard has only the roles that deploy/rbac.yaml ships for one outside the cluster.
func TestGuardedKuredHurtsNobody(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		w := k.startWork(t)
		k.makeGuardNamespace(t)
		k.applyShippedRoles(t)
		k.kubectl(t, "-n", guardNamespace, "create", "rolebinding", "shipped", "--clusterrole=allclear-guard-pods", "--serviceaccount="+namespace+":shipped")
		user := newAllclear(t, k.underRoles(t, "allclear-guard", "allclear-gentle", "allclear-node-check"))
		r := newReplica(user, 0, guardFlags("gentle,hold", guardAddress)...).launch(t)
		k.vanish(t, w.vanishing)

		began := time.Now()
		d := k.startKured(t)
		await(t, "the web pod to stop", w.web.gone)
		k.requireUntouched(t, w.job)
		w.finishJob()
		await(t, "the Job's record to go", func() bool { return k.record(t, w.job) == nil })
		earlier := d.heldForVanishing.Load()
		await(t, "kured to be held", func() bool { return d.heldForVanishing.Load() > earlier+2 || d.done.Load() })
		w.vanishing.release(t)
		await(t, "kured to go on", d.done.Load)
		must(t, d.err)

		w.requireEndedBefore(t, d.endedAt)
		k.requireUnhurt(t, w)
		k.kubectl(t, "wait", "--for=condition=Complete", "job/report")
		equal(t, "the harm", harmKinds(r.completes(t, node1, 1).verdict), "")

		const podsAskedFor = 3 // with the guard's own
		took := d.endedAt.Sub(began)
		t.Logf("%d eviction requests for %d pods in %s", d.evictions.Load(), podsAskedFor, took.Round(100*time.Millisecond))
		if oneASecond := podsAskedFor * int64(took.Seconds()+3); d.evictions.Load() > oneASecond {
			t.Errorf("that is more than %d, or one a second for each pod", oneASecond)
		}
	}, "NODES=2")
}
