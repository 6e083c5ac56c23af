//go:build realcluster

package realcluster

import (
	"strings"
	"testing"
)

// The replacement has the same name, and is neither evicted nor awaited.
func onePod(t *testing.T, k cluster, app string) {
	k.createStatefulSet(t, app, held)
	p := k.nextPod(t, app)

	requireStopped(t, newTenant(t).drain(t, "pod/"+p.name).finish(t, p), "pod", p.name, p)
	k.requireUntouched(t, k.nextPod(t, app, p))
}

func selectedPods(t *testing.T, k cluster, app string) {
	start := func(name, label string) pod {
		p := k.startPod(t, app+"-"+name, held)
		k.kubectl(t, "label", "pod", p.name, "--overwrite", "app="+app, label)
		return p
	}
	steady, relabelled, other := start("steady", "batch=a"), start("relabelled", "batch=a"), start("other", "batch=b")

	d := newTenant(t).drain(t, "pods", "-l", "batch=a").byID(t)
	d.reports(t, relabelled.uid, "stopping")
	k.kubectl(t, "label", "pod", relabelled.name, "batch-")
	late := start("late", "batch=a")
	steady.release(t)
	d.reports(t, steady.uid, "stopped")

	v := d.finish(t, relabelled)
	hash := v.Subject[strings.LastIndex(v.Subject, ".")+1:]
	requireStopped(t, v, "pods", hash, steady, relabelled)
	k.requireUntouched(t, other, late)
}
