//go:build realcluster

package realcluster

import (
	"bytes"
	"crypto/rand"
	"os"
	"testing"
	"time"
)

func (a alloc) dataFile() string { return rigPath(a.node, "alloc", a.uid, "alloc", "data", "records") }

func TestNomadDiskMigration(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "nowhere to go", func(t *testing.T) {
			cache := n.startJob(t, "cache", movable, withMigratingDisk)
			n.setEligible(t, nodeID2, false)
			a := newAllclear(t)

			mentions(t, a.run(t, exitError, "drain", nomadTarget).stderr.String(), "cache", "--wait-data=false")
			n.requireUnchanged(t, cache)
			requireNomadClear(t, a.drain(t, nomadTarget, "--wait-data=false").ends(t, exitComplete), "confirmed", cache)
		})

		n.run(t, "a constraint leaves nowhere to go", func(t *testing.T) {
			index := n.startJob(t, "index", withMigratingDisk)
			mentions(t, newAllclear(t).run(t, exitError, "drain", nomadTarget).stderr.String(), "index", "--wait-data=false")
			n.requireUnchanged(t, index)
		})

		n.run(t, "no linked replacement", func(t *testing.T) {
			queue := n.startJob(t, "queue", withMigratingDisk)
			a := newAllclear(t)
			d := a.wait(t, nomadTarget)
			d.reports(t, queue.uid, "running")
			n.startDrain(t, time.Hour)

			v := d.ends(t, exitFailed)
			mentions(t, v.Reason, "queue", "no replacement")
			a.record(t, "nomad-disk-unlinked", v)
		})

		// This one comes last, as it leaves the first client dead.
		t.Run("switched off at the all-clear", func(t *testing.T) {
			db := n.startJob(t, "db", movable, withMigratingDisk)
			data := bytes.Repeat([]byte(rand.Text()), 8<<20) // about 200 MB, so that the copy takes a while
			must(t, os.WriteFile(db.dataFile(), data, 0o644))
			a := newAllclear(t)

			freeze(t, node2) // The copy cannot begin before the gate has been seen.
			d := a.drain(t, nomadTarget)
			d.reports(t, db.uid, "stopped")
			d.blockedBy(t, "DataMigrating")
			thaw(t, node2)
			select {
			case <-d.done: // Polling would give the copy extra time.
			case <-time.After(patience):
				t.Fatal("gave up waiting for the all-clear")
			}
			crash(t, node1)

			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", db)
			copied, err := os.ReadFile(n.awaitAllocs(t, "db", node2, 1)[0].dataFile())
			must(t, err)
			equal(t, "the data is whole", bytes.Equal(copied, data), true)
			a.record(t, "nomad-disk", v)
		})
	})
}

func TestNomadNodeDiesBeforeItsDiskMoves(t *testing.T) {
	onNomad(t, func(n nomad) {
		db := n.startJob(t, "db", slow, movable, withMigratingDisk)
		a := newAllclear(t)

		d := a.drain(t, nomadTarget)
		d.reports(t, db.uid, "stopping")
		crash(t, node1)

		v := d.ends(t, exitFailed)
		mentions(t, v.Reason, "db", "went down")
		a.record(t, "nomad-disk-lost", v)
	}, quickToLose)
}
