//go:build realcluster

package realcluster

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestBadInput(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api")
		k.applyShippedRoles(t)

		// refused requires a one-line cause with those words, no verdict, and an unchanged cluster.
		refused := func(t *testing.T, a allclear, target string, words ...string) {
			t.Helper()
			t.Cleanup(func() { k.kubectl(t, "uncordon", node1) })
			d := a.drain(t, target, "--force").exits(t, exitError)
			cause := strings.TrimSpace(d.stderr.String())
			equal(t, "the number of lines", strings.Count(cause, "\n")+1, 1)
			mentions(t, cause, words...)
			equal(t, "stdout", d.stdout.String(), "")
			k.requireUnchanged(t, api)
		}

		t.Run("unknown node", func(t *testing.T) {
			refused(t, newAllclear(t), "node/node-9.example.test", "node-9.example.test")
		})

		t.Run("no kubeconfig", func(t *testing.T) {
			refused(t, newAllclear(t, "KUBECONFIG="), target1, "kubeconfig")
		})

		t.Run("unreachable server", func(t *testing.T) {
			closedPort := k.kubeconfig(t, func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.Server = "https://127.0.0.1:1" })
			refused(t, newAllclear(t, closedPort), target1, "127.0.0.1:1")
		})

		for _, right := range []struct{ verb, resource string }{
			{"get", "nodes"}, {"watch", "nodes"}, {"patch", "nodes"},
			{"list", "pods"}, {"watch", "pods"}, {"create", "pods/eviction"},
		} {
			t.Run("no right to "+right.verb+" "+right.resource, func(t *testing.T) {
				refused(t, newAllclear(t, k.accountWithout(t, right.verb, right.resource)), target1, right.verb, right.resource)
			})
		}

		t.Run("read-only data folder", func(t *testing.T) {
			folder := smallDisk(t, syscall.MS_RDONLY)
			refused(t, allclear{flags: []string{"--data-dir", folder}}, target1, folder, "read-only")
		})

		t.Run("full data folder", func(t *testing.T) {
			folder := smallDisk(t, 0)
			if err := os.WriteFile(filepath.Join(folder, "ballast"), make([]byte, 2<<20), 0o644); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("the disk is not full: %v", err)
			}
			refused(t, allclear{flags: []string{"--data-dir", folder}}, target1, folder, "space")
		})
	})
}

// smallDisk mounts one megabyte. Permissions would not do: they do not stop root.
func smallDisk(t *testing.T, flags uintptr) string {
	t.Helper()
	folder := t.TempDir()
	must(t, syscall.Mount("tmpfs", folder, "tmpfs", flags, "size=1m"))
	t.Cleanup(func() { must(t, syscall.Unmount(folder, syscall.MNT_DETACH)) })
	return folder
}
