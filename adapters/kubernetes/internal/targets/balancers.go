package targets

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
)

// excludedAnnotation says that the label is allclear's, so that restore leaves anyone else's.
const excludedAnnotation = "allclear.io/excluded-from-load-balancers"

// Exclude takes a node out of load balancers.
func Exclude(ctx context.Context, client clientset.Interface, name, uid string) error {
	return setExcluded(ctx, client, name, uid, `"true"`)
}

// IsExcluded reports whether allclear has done that.
func IsExcluded(ctx context.Context, client clientset.Interface, name string) (bool, error) {
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	return node.Annotations[excludedAnnotation] != "", nil
}

// Include undoes Exclude, and leaves anyone else's label.
func Include(ctx context.Context, client clientset.Interface, name, uid string) (note string, _ error) {
	excluded, err := IsExcluded(ctx, client, name)
	if !excluded {
		return "", err
	}
	return "node/" + name + " is back in its load balancers", setExcluded(ctx, client, name, uid, "null")
}

func setExcluded(ctx context.Context, client clientset.Interface, name, uid, value string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:%s},"annotations":{%q:%s}}}`, uid, corev1.LabelNodeExcludeBalancers, value, excludedAnnotation, value)
	_, err := client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kubeapi.FieldManager})
	return err
}
