package actions

import (
	"context"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
)

// relabelling changes a pod's template hash, its mark and its controller in one write.
type relabelling struct {
	// hash and mark are removed if they are nil.
	hash, mark *string
	// from and to are its controllers, where they are set.
	from types.UID
	to   *metav1.OwnerReference
}

// ownerPatch is an entry of a strategic merge patch, which leaves the pod's other owners alone.
type ownerPatch struct {
	*metav1.OwnerReference
	UID       types.UID `json:"uid"`
	Directive string    `json:"$patch,omitempty"`
}

func (r relabelling) apply(ctx context.Context, client clientset.Interface, namespace, name, uid string) error {
	var patch struct {
		Metadata struct {
			UID         string             `json:"uid"`
			Labels      map[string]*string `json:"labels"`
			Annotations map[string]*string `json:"annotations"`
			Owners      []ownerPatch       `json:"ownerReferences,omitempty"`
		} `json:"metadata"`
	}
	meta := &patch.Metadata
	meta.UID = uid
	meta.Labels = map[string]*string{appsv1.DefaultDeploymentUniqueLabelKey: r.hash}
	meta.Annotations = map[string]*string{pods.DetachedAnnotation: r.mark}
	if r.from != "" {
		meta.Owners = append(meta.Owners, ownerPatch{UID: r.from, Directive: "delete"})
	}
	if r.to != nil {
		// To block its owner's deletion would need a right to that one's finalizers.
		owner := &metav1.OwnerReference{APIVersion: r.to.APIVersion, Kind: r.to.Kind, Name: r.to.Name, Controller: new(true)}
		meta.Owners = append(meta.Owners, ownerPatch{OwnerReference: owner, UID: r.to.UID})
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Pods(namespace).Patch(ctx, name, types.StrategicMergePatchType, body, metav1.PatchOptions{FieldManager: kubeapi.FieldManager})
	return err
}
