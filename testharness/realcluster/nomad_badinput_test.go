//go:build realcluster

package realcluster

import (
	"bytes"
	"os"
	"testing"
)

func TestNomadBadInput(t *testing.T) {
	onNomad(t, func(n nomad) {
		t.Run("unknown node ID", func(t *testing.T) {
			const id = "00000000-0000-4000-8000-000000000000"
			newAllclear(t).refuses(t, "wait", "nomad-node/"+id, id)
		})

		t.Run("unknown job", func(t *testing.T) {
			newAllclear(t).refuses(t, "drain", "nomad-job/absent", "absent")
		})

		t.Run("wrong address", func(t *testing.T) {
			newAllclear(t, "NOMAD_ADDR=http://127.0.0.1:1").refuses(t, "drain", nomadTarget, "127.0.0.1:1")
		})

		t.Run("ambiguous prefix", func(t *testing.T) {
			newAllclear(t).refuses(t, "drain", "nomad-node/"+nodeIDPrefix, nodeID1, nodeID2)
		})

		t.Run("ambiguous name", func(t *testing.T) {
			config, err := os.ReadFile(rigPath(node2 + ".hcl"))
			must(t, err)
			must(t, os.WriteFile(rigPath(node2+".hcl"), bytes.Replace(config, []byte(node2), []byte(node1), 1), 0o644))
			crash(t, node2)()
			await(t, "two nodes of one name", func() bool { return n.node(t, nodeID2).Name == node1 })
			newAllclear(t).refuses(t, "drain", nomadTarget, nodeID1, nodeID2)
		})

		n.requireUnchanged(t)
	})
}
