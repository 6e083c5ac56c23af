package targets

import (
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
)

const (
	// excludedAnnotation says that the label is allclear's, so that restore leaves anyone else's.
	excludedAnnotation = "allclear.io/excluded-from-load-balancers"
	// Its value is one of these, by whether the node had the label as "false" before.
	wasUnlabelled, wasIncluded = "true", "was-false"
)

// isOutOfBalancers reads the label as the service controller does: any value but false excludes.
func isOutOfBalancers(node *corev1.Node) bool {
	value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	excluded, err := strconv.ParseBool(value)
	return labelled && (excluded || err != nil)
}

// Exclude takes a node out of load balancers.
func Exclude(ctx context.Context, client clientset.Interface, name, uid string) error {
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil || isOutOfBalancers(node) {
		return err
	}
	before := wasUnlabelled
	if _, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]; labelled {
		before = wasIncluded
	}
	return setExcluded(ctx, client, name, uid, `"true"`, strconv.Quote(before))
}

// IsExcluded reports whether allclear has done that.
func IsExcluded(ctx context.Context, client clientset.Interface, name string) (bool, error) {
	before, err := beforeExclusion(ctx, client, name)
	return before != "", err
}

func beforeExclusion(ctx context.Context, client clientset.Interface, name string) (string, error) {
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return node.Annotations[excludedAnnotation], nil
}

// Include undoes Exclude, and leaves anyone else's label.
func Include(ctx context.Context, client clientset.Interface, name, uid string) (note string, _ error) {
	before, err := beforeExclusion(ctx, client, name)
	if before == "" {
		return "", err
	}
	label := "null"
	if before == wasIncluded {
		label = `"false"`
	}
	return "node/" + name + " is back in its load balancers", setExcluded(ctx, client, name, uid, label, "null")
}

// setExcluded takes JSON values.
func setExcluded(ctx context.Context, client clientset.Interface, name, uid, label, annotation string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:%s},"annotations":{%q:%s}}}`,
		uid, corev1.LabelNodeExcludeBalancers, label, excludedAnnotation, annotation)
	_, err := client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kubeapi.FieldManager})
	return err
}
