package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// right is one thing that RBAC must allow. The resource may name a subresource, as in pods/eviction.
type right struct{ verb, group, resource, namespace, name string }

func (r right) String() string {
	if r.namespace != "" {
		return fmt.Sprintf("%s %s in the namespace %s", r.verb, r.resource, r.namespace)
	}
	return r.verb + " " + r.resource
}

// missing returns the rights that the credentials lack.
func (a *Adapter) missing(ctx context.Context, rights []right) ([]right, error) {
	denied := make([]bool, len(rights))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentEvictions)
	for i, r := range rights {
		group.Go(func() error {
			resource, subresource, _ := strings.Cut(r.resource, "/")
			review, err := a.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Verb: r.verb, Group: r.group, Resource: resource, Subresource: subresource, Namespace: r.namespace, Name: r.name,
				}},
			}, metav1.CreateOptions{})
			if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
				return nil // no reviews here, so a missing right shows when it is first used
			}
			denied[i] = err == nil && !review.Status.Allowed
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var lacking []right
	for i, r := range rights {
		if denied[i] {
			lacking = append(lacking, r)
		}
	}
	return lacking, nil
}

func (a *Adapter) require(ctx context.Context, rights []right) error {
	lacking, err := a.missing(ctx, rights)
	if err != nil || len(lacking) == 0 {
		return err
	}
	names := make([]string, len(lacking))
	for i, r := range lacking {
		names[i] = r.String()
	}
	return fmt.Errorf("the Kubernetes credentials lack the RBAC right to %s", strings.Join(names, ", and to "))
}

// requireNodeCheck fails if the policy needs the kubelet's list, and the credentials have neither right to it.
func (a *Adapter) requireNodeCheck(ctx context.Context, rules rules, node string) error {
	if !rules.RequireNodeCheck {
		return nil
	}
	either := []right{{verb: "get", resource: "nodes/pods", name: node}, {verb: "get", resource: "nodes/proxy", name: node}}
	lacking, err := a.missing(ctx, either)
	if len(lacking) == len(either) {
		return errors.New("the Kubernetes credentials lack the RBAC right to get nodes/pods or nodes/proxy, which --require-node-check needs")
	}
	return err
}
