//go:build realcluster

package realcluster

import (
	"os"
	"strconv"
	"strings"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"
)

// token makes a token with a policy for each set of rules, and returns the variable that selects it.
func (n nomad) token(t *testing.T, name string, policies ...string) string {
	t.Helper()
	token := &nomadapi.ACLToken{Name: name, Type: "client"}
	for i, rules := range policies {
		policy := &nomadapi.ACLPolicy{Name: name + strconv.Itoa(i), Rules: rules}
		_, err := n.api.ACLPolicies().Upsert(policy, nil)
		must(t, err)
		token.Policies = append(token.Policies, policy.Name)
	}
	token, _, err := n.api.ACLTokens().Create(token, nil)
	must(t, err)
	return "NOMAD_TOKEN=" + token.SecretID
}

func TestNomadACLs(t *testing.T) {
	onNomad(t, func(n nomad) {
		file, err := os.ReadFile("../../deploy/nomad-policy.hcl")
		must(t, err)
		shipped := string(file)
		_, err = n.api.Namespaces().Register(&nomadapi.Namespace{Name: namespace}, nil)
		must(t, err)

		n.run(t, "the shipped policy", func(t *testing.T) {
			api, db := n.startJob(t, "api", slow, inNamespace(namespace)), n.startJob(t, "db", movable, withMigratingDisk)
			a := newAllclear(t, n.token(t, "shipped", shipped))
			mentions(t, a.run(t, 0, "check", nomadTarget, "--wait-replacements").stdout.String(), "unknown", "submit-job")

			d := a.drain(t, nomadTarget)
			d.reports(t, api.uid, "stopping")
			api.release(t)
			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "confirmed", api, db)

			reader := newAllclear(t, n.token(t, "reader", strings.Replace(shipped, `"write"`, `"read"`, 1)))
			requireNomadClear(t, reader.wait(t, nomadTarget).ends(t, exitComplete), "confirmed")
			a.run(t, 0, "restore", nomadTarget)
			equal(t, "the eligibility after restore", n.eligible(t), true)
			a.record(t, "nomad-acl", v)
		})

		n.run(t, "a hidden namespace", func(t *testing.T) {
			// To these tokens the node looks drained and empty.
			hidden := n.startJob(t, "hidden", slow, inNamespace(namespace))
			n.startDrain(t, -1)
			n.awaitOwnVerdict(t)
			for name, policies := range map[string][]string{
				"one-namespace": {strings.Replace(shipped, `namespace "*"`, `namespace "default"`, 1)},
				"denied":        {shipped, `namespace "` + namespace + `" { policy = "deny" }`},
			} {
				for _, command := range []string{"wait", "drain"} {
					t.Run(name+" "+command, func(t *testing.T) {
						a := newAllclear(t, n.token(t, name, policies...))
						v := a.verdict(t, exitTimedOut, command, nomadTarget, "--timeout", outOfTime)
						mentions(t, v.blocker("StaleView").Message, "namespace", "read-job")
						equal(t, "the hidden task runs", hidden.running(), true)
						if command == "wait" {
							a.record(t, "nomad-acl-"+name, v)
						}
					})
				}
			}
		})

		t.Run("refused token", func(t *testing.T) {
			for _, token := range []string{"NOMAD_TOKEN=", "NOMAD_TOKEN=00000000-0000-4000-8000-000000000000"} {
				newAllclear(t, token).refuses(t, "drain", nomadTarget, "token")
			}
			n.requireUnchanged(t)
		})
	}, "ACL=1")
}
