package nomad

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// probeName is a job and a namespace that nobody has. Reading it gives 404 with the right, and 403 without.
const probeName = "allclear-probe"

// policyNames matches whatever in a policy could be a namespace's name.
var policyNames = regexp.MustCompile(`[A-Za-z0-9*-]+`)

var errPoliciesUnlisted = errors.New("this Nomad does not list those of a workload identity; " +
	"set NOMAD_TOKEN to a token from nomad acl token create")

// seesEverything fails unless the token may read jobs in every namespace. Nomad leaves the others out
// of a node's allocations, and out of the list of namespaces, silently. So the token must have a
// wildcard rule, and no name in its policies may be a namespace that overrides that.
func (a *Adapter) seesEverything(ctx context.Context) error {
	token, _, err := a.client.ACLTokens().Self(query(ctx, ""))
	management := err == nil && token.Type == "management"
	if management || says(err, "ACL support disabled") {
		return nil
	}
	if err != nil && !noTokenRecord(err) {
		return err
	}
	if err := a.probe(ctx, "*"); err != nil {
		return err
	}
	var rules string
	if token != nil {
		rules, err = a.tokenRules(ctx, token)
	} else {
		rules, err = a.listedRules(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot read the token's own policies, to see whether it is denied a namespace: %w", err)
	}
	for _, name := range sortedSet(policyNames.FindAllString(rules, -1)) {
		if err := a.probe(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// noTokenRecord reports whether the caller is a workload identity, or anonymous. Nomad 1.6 answers both with 500.
func noTokenRecord(err error) bool {
	return forbidden(err) || notFound(err) || says(err, "acl token lookup failed")
}

func (a *Adapter) probe(ctx context.Context, namespace string) error {
	_, _, err := a.client.Jobs().Info(probeName, query(ctx, strings.ReplaceAll(namespace, "*", probeName)))
	if forbidden(err) {
		return fmt.Errorf("the token cannot see every namespace, so the node's allocations may be hidden; it needs read-job on namespace %q", namespace)
	}
	if notFound(err) {
		return nil
	}
	return err
}

func (a *Adapter) tokenRules(ctx context.Context, token *api.ACLToken) (string, error) {
	names := slices.Clone(token.Policies)
	for _, link := range token.Roles {
		role, _, err := a.client.ACLRoles().Get(link.ID, query(ctx, ""))
		if err != nil {
			return "", err
		}
		for _, policy := range role.Policies {
			names = append(names, policy.Name)
		}
	}
	var rules strings.Builder
	for _, name := range names {
		policy, _, err := a.client.ACLPolicies().Info(name, query(ctx, ""))
		if notFound(err) {
			continue // a token may name a policy that does not exist
		}
		if err != nil {
			return "", err
		}
		rules.WriteString(policy.Rules + "\n")
	}
	return rules.String(), nil
}

// listedRules is for a caller with no token record. Nomad lists only the policies that apply to the caller.
func (a *Adapter) listedRules(ctx context.Context) (string, error) {
	stubs, _, err := a.client.ACLPolicies().List(query(ctx, ""))
	// The wildcard probe has passed, so some policy applies, and an empty list hides it.
	hidden := err == nil && len(stubs) == 0
	if hidden || noTokenRecord(err) {
		return "", errPoliciesUnlisted
	}
	if err != nil {
		return "", err
	}
	var rules strings.Builder
	for _, stub := range stubs {
		policy, _, err := a.client.ACLPolicies().Info(stub.Name, query(ctx, ""))
		if err != nil {
			return "", err
		}
		rules.WriteString(policy.Rules + "\n")
	}
	return rules.String(), nil
}
