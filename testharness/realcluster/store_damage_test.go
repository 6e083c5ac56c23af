//go:build realcluster

package realcluster

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// flip changes one bit in the log's block, where the search finds the text.
func flip(t *testing.T, folder string, search func(block, text []byte) int, text string) {
	t.Helper()
	file := filepath.Join(folder, "jetstream/ALLCLEAR/streams/ALLCLEAR_LOG/msgs/1.blk")
	block, err := os.ReadFile(file)
	must(t, err)
	block[search(block, []byte(text))] ^= 1
	must(t, os.WriteFile(file, block, 0o600))
}

func TestDamagedLog(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		unlisted := k.account(t, "unlisted", "allclear")

		k.run(t, "a gap fails the drain, and holds the next", func(t *testing.T) {
			web, a := k.startPod(t, "web", held), newAllclear(t, unlisted)
			d := a.drain(t, target1, "--force")
			k.forceDelete(t, web)
			d.reports(t, web.uid, "unverified")
			d.signal(t, os.Interrupt)
			d.exits(t, exitDetached)
			flip(t, a.flags[1], bytes.Index, `"type":"workload"`)

			mentions(t, a.drain(t, target1, "--force").ends(t, exitFailed).Reason, "damaged", "lost")
			mentions(t, a.run(t, exitError, "verify").stdout.String(), target1, "rebuild --from")
			next := a.drain(t, target1, "--force")
			next.explains(t, "Unverified", "--workload lost-records")
			next.attestOnceEnded(t, web, "lost-records")
			requireClear(t, next.ends(t, exitComplete), "attested")
		})

		k.run(t, "a cancelled drain never acts again", func(t *testing.T) {
			db, a := k.startPod(t, "db"), newAllclear(t)
			k.protect(t, "db")
			d := a.drain(t, target1, "--force")
			d.blockedBy(t, "DisruptionBudget")
			a.run(t, 0, "cancel", target1)
			v := d.ends(t, exitCancelled)
			k.kubectl(t, "delete", "pdb", "db-budget")
			flip(t, a.flags[1], bytes.LastIndex, `"cancelled"`)

			mentions(t, a.run(t, exitError, "status", target1).stderr.String(), "damaged", "cancelled")
			a.run(t, 0, "rebuild")
			user := a.serve(t, "--allow-drain")
			user.wait(t, "node/"+k.playDisruptedNode(t)).ends(t, exitComplete) // the service acts by now
			user.run(t, exitCancelled, "status", v.ID)
			k.requireUntouched(t, db)
		})
	})
}

func mountDisk(t *testing.T) (disk string, fill, free func()) {
	t.Helper()
	disk = rigPath("disk") // The mount ends with the cluster's namespace.
	must(t, os.Mkdir(disk, 0o700))
	must(t, syscall.Mount("rig", disk, "tmpfs", 0, "size=8m"))
	filler := filepath.Join(disk, "filler")
	fill = func() {
		if err := os.WriteFile(filler, make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("the disk did not fill: %v", err)
		}
	}
	return disk, fill, func() { must(t, os.Remove(filler)) }
}

func awaitProbes(t *testing.T, status int, words string) {
	t.Helper()
	for _, path := range []string{"/healthz", "/readyz"} {
		await(t, path+" to say "+words, func() bool {
			response, err := http.Get("http://" + httpAddress + path)
			must(t, err)
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body) // It is asked again.
			return response.StatusCode == status && strings.Contains(string(body), words)
		})
	}
}

func TestServeOutlastsAFullDisk(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		const cause = "no space left on device"
		disk, fill, free := mountDisk(t)
		local := newLedger(filepath.Join(disk, "data")).user
		user, node := local.serve(t, "--allow-drain"), k.playOneNode(t)
		pods := k.playReadyPods(t, node, 30)
		d := user.drain(t, "node/"+node, "--force")
		d.until(t, "every eviction", func(v verdict) bool { return v.State == "waiting" })

		fill()
		for _, p := range pods {
			k.playExit(t, p)
		}
		awaitProbes(t, http.StatusServiceUnavailable, cause)
		user.refuses(t, "wait", "node/"+node, cause)
		mentions(t, local.run(t, 0, "backup", filepath.Join(t.TempDir(), "backup")).stderr.String(), "backed up 1 drain")

		free()
		d.ends(t, exitComplete)
		mentions(t, d.stderr.String(), cause)
		awaitProbes(t, http.StatusOK, "ok")
		user.run(t, 0, "verify")
	}, "NODES=0")
}

func TestBackupAndPruneOnAFolderThatTakesNoWrites(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		disk, fill, _ := mountDisk(t)
		a, file := newLedger(filepath.Join(disk, "data")).user, filepath.Join(t.TempDir(), "backup")
		a.drain(t, "node/"+k.playOneNode(t)).ends(t, exitComplete)

		must(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
		mentions(t, a.run(t, 0, "backup", file).stderr.String(), "read-only", "backed up 1 drain")
		a.run(t, 0, "verify")
		mentions(t, a.run(t, exitError, "prune", "--retain", "1ms").stderr.String(), "read-only")

		must(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT, ""))
		fill()
		mentions(t, a.run(t, 0, "backup", file).stderr.String(), "backed up 1 drain")
		mentions(t, a.run(t, 0, "prune", "--retain", "1ms").stderr.String(), "removed 1 drain")
	}, "NODES=0")
}

// A file system that is shut down without a flush loses every write that was not synced.
func TestProofPowerLoss(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		const shutDown, noFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH
		image, disk := rigPath("disk.img"), rigPath("disk")
		run := func(args ...string) {
			if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
				t.Fatalf("%v: %v\n%s", args, err, output)
			}
		}
		must(t, os.Mkdir(disk, 0o700))
		run("mkfs.ext4", "-q", image, "64M")
		run("mount", "-o", "loop,commit=600", image, disk)
		l := newLedger(filepath.Join(disk, "data"))
		cutPower := func(commands ...*process) {
			must(t, os.WriteFile(filepath.Join(disk, "unsynced"), []byte("lost"), 0o600))
			root, err := os.Open(disk)
			must(t, err)
			must(t, errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), shutDown, noFlush), root.Close()))
			for _, p := range commands {
				_ = p.cmd.Process.Kill() // It may have exited on the fault.
				<-p.done
			}
			run("umount", disk)
			run("mount", "-o", "loop,commit=600", image, disk)
			if kept, _ := os.ReadFile(filepath.Join(disk, "unsynced")); len(kept) > 0 {
				t.Fatal("a write that was not synced has survived, so this proves nothing")
			}
		}

		node := k.playOneNode(t)
		pods := k.playReadyPods(t, node, 3)
		for _, p := range pods {
			d := l.user.drain(t, "node/"+node, "--force")
			d.reports(t, p.uid, "stopping")
			l.export(t.Context(), node)
			cutPower(d.process)
			l.playExit(t, k, p)
		}
		l.printed = append(l.printed, l.user.drain(t, "node/"+node, "--force").ends(t, exitComplete))
		cutPower()
		l.audit(t)
		l.user.run(t, 0, "verify")
	}, "NODES=0")
}
