//go:build realcluster

package realcluster

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

func TestNomadJobAnnouncesItsOwnNodesDrain(t *testing.T) {
	onNomad(t, func(n nomad) {
		url := startOutsideNATS(t, natsAddress)
		next := hearCompletions(t, url)
		succeeds(t, "", "nomad", "acl", "policy", "apply", "allclear", repositoryRoot+"/deploy/nomad-policy.hcl")
		token, _, err := n.api.ACLTokens().Create(&nomadapi.ACLToken{Type: "client", Policies: []string{"allclear"}}, nil)
		must(t, err)
		succeeds(t, "", "nomad", "var", "put", "nomad/jobs/allclear",
			"users="+deployUsers, "nats_user=allclear", "nats_password="+deployPassword+"\n", "nomad_token="+token.SecretID)
		succeeds(t, repositoryRoot, "nomad", "job", "run", "-detach", "-var", "nats="+url, "-var", "driver=raw_exec",
			"-var", "binary="+builtProgram("allclear"), "deploy/allclear.nomad.hcl")
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(succeeds(t, rigPath(), "sh", "-c", "nomad job status allclear; tail -n 20 node-*.log */alloc/*/alloc/logs/*.stderr.0; true"))
			}
		})

		var acting *nomadapi.ServiceRegistration
		await(t, "two ready replicas, one of them acting", func() bool {
			replicas, _, err := n.api.Services().Get("allclear", nil)
			must(t, err)
			acting = nil
			return len(replicas) == 2 && !slices.ContainsFunc(replicas, func(r *nomadapi.ServiceRegistration) bool {
				address := fmt.Sprintf("%s:%d", r.Address, r.Port)
				if reportsActing(t, address) {
					acting = r
				}
				status, _ := getAsOperator(t, address, "/readyz", "")
				return status != http.StatusOK
			}) && acting != nil
		})

		succeeds(t, "", "nomad", "node", "drain", "-enable", "-yes", "-detach", acting.NodeID)
		v := next()
		equal(t, "the subject", v.Subject, "drain.complete.default.nomad-node."+acting.NodeID)
		equal(t, "the evidence", v.Evidence, "confirmed")
		equal(t, "the status of the replica that acted", v.workload(acting.AllocID).Status, "stopped")
	}, "ACL=1")
}
