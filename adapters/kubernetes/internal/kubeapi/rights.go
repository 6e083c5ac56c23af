package kubeapi

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
)

// Right is one thing that RBAC must allow. The resource may name a subresource, as in pods/eviction.
type Right struct{ Verb, Group, Resource, Namespace, Name string }

func (r Right) String() string {
	if r.Namespace != "" {
		return fmt.Sprintf("%s %s in the namespace %s", r.Verb, r.Resource, r.Namespace)
	}
	return r.Verb + " " + r.Resource
}

// Missing returns the rights that the credentials lack.
func Missing(ctx context.Context, client clientset.Interface, rights []Right) ([]Right, error) {
	denied := make([]bool, len(rights))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i, r := range rights {
		group.Go(func() error {
			resource, subresource, _ := strings.Cut(r.Resource, "/")
			review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Verb: r.Verb, Group: r.Group, Resource: resource, Subresource: subresource, Namespace: r.Namespace, Name: r.Name,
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
	var lacking []Right
	for i, r := range rights {
		if denied[i] {
			lacking = append(lacking, r)
		}
	}
	return lacking, nil
}

// Require fails with the rights that the credentials lack.
func Require(ctx context.Context, client clientset.Interface, rights []Right) error {
	lacking, err := Missing(ctx, client, rights)
	if err != nil || len(lacking) == 0 {
		return err
	}
	names := make([]string, len(lacking))
	for i, r := range lacking {
		names[i] = r.String()
	}
	return fmt.Errorf("the Kubernetes credentials lack the RBAC right to %s", strings.Join(names, ", and to "))
}
