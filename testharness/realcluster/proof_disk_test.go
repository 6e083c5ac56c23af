//go:build realcluster

package realcluster

import (
	"path/filepath"
	"testing"
)

func TestProofFullDisk(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		disk, fill, free := mountDisk(t)
		l := newLedger(filepath.Join(disk, "data"))
		node := k.playOneNode(t)
		// Their exits need more room than is left in the log's last page.
		pods := k.playReadyPods(t, node, 30)

		d := l.user.drain(t, "node/"+node, "--force")
		opened := d.until(t, "every eviction", func(v verdict) bool { return v.State == "waiting" })
		l.export(t.Context(), node)
		fill()
		for _, p := range pods {
			l.playExit(t, k, p)
		}

		mentions(t, d.exits(t, exitError).stderr.String(), "no space left on device")
		equal(t, "stdout", d.stdout.String(), "")
		l.user.refuses(t, "drain", d.target, l.folder, "no space left on device")

		free()
		l.user.run(t, exitOpen, "status", d.target)
		l.export(t.Context(), node)
		v := l.user.drain(t, d.target, "--force").ends(t, exitComplete)
		equal(t, "the resumed drain", v.ID, opened.ID)
		for _, p := range pods {
			equal(t, "the evidence for "+p.name, v.workload(p.uid).Evidence, "confirmed")
		}
		l.printed = append(l.printed, v)
		l.audit(t)
	}, "NODES=0")
}
