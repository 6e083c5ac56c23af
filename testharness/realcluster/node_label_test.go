//go:build realcluster

package realcluster

import (
	"os"
	"path/filepath"
	"testing"
)

func TestClusterLabelIsNotKubectlsFlag(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		kubeconfig := filepath.Join(t.TempDir(), "staging")
		must(t, os.WriteFile(kubeconfig, []byte(`{"clusters": [{"name": "staging", "cluster": {"server": "https://127.0.0.1:1"}}]}`), 0o600))
		a := newAllclear(t, "KUBECONFIG="+os.Getenv("KUBECONFIG")+":"+kubeconfig)
		node, hooks := k.playOneNode(t), newHookLog(t)

		mentions(t, a.run(t, exitUsage, "drain", node, "--cluster", "staging", "--pre-drain", hooks.writesName()).stderr.String(), "--context")
		equal(t, "whether the node is cordoned", k.cordoned(t, node), false)
		hooks.requireLines(t)
		a.run(t, 0, "check", node, "--cluster", "rig")
	}, "NODES=0")
}
