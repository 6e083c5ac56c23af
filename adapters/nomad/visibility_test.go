package nomad

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

// identityServer answers a workload identity as releases after 1.6 do, with 404 for its own token.
type identityServer struct {
	listStatus int
	listed     []string
	// rules are those of the policy named own. The anonymous policy denies nothing.
	rules string
}

func (s identityServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := json.NewEncoder(w)
	switch path := r.URL.Path; {
	case path == "/v1/acl/policies" && s.listStatus != 0:
		w.WriteHeader(s.listStatus)
	case path == "/v1/acl/policies":
		var stubs []api.ACLPolicyListStub
		for _, name := range s.listed {
			stubs = append(stubs, api.ACLPolicyListStub{Name: name})
		}
		_ = answer.Encode(stubs)
	case path == "/v1/acl/policy/anonymous":
		_ = answer.Encode(api.ACLPolicy{})
	case path == "/v1/acl/policy/own":
		_ = answer.Encode(api.ACLPolicy{Rules: s.rules})
	case r.URL.Query().Get("namespace") == "secret" && strings.Contains(s.rules, "deny"):
		w.WriteHeader(http.StatusForbidden)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func TestAWorkloadIdentityIsJudgedByItsOwnPolicies(t *testing.T) {
	const denies = `namespace "secret" { policy = "deny" }`
	for name, c := range map[string]struct {
		server identityServer
		want   string
	}{
		"nothing is denied":     {identityServer{listed: []string{"own"}, rules: `namespace "*" { policy = "read" }`}, ""},
		"a namespace is denied": {identityServer{listed: []string{"own"}, rules: denies}, `read-job on namespace "secret"`},
		"the list is refused":   {identityServer{listStatus: http.StatusForbidden, rules: denies}, "NOMAD_TOKEN"},
		"the list is empty":     {identityServer{rules: denies}, "NOMAD_TOKEN"},
		"the list fails":        {identityServer{listStatus: http.StatusTooManyRequests, rules: denies}, "429"},
		"a policy is withheld":  {identityServer{listed: []string{"withheld"}, rules: denies}, "404"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(c.server)
			defer server.Close()
			adapter, err := New(&api.Config{Address: server.URL, SecretID: "header.claims.signature"})
			if err != nil {
				t.Fatal(err)
			}
			if err := adapter.seesEverything(t.Context()); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
