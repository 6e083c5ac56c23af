package gates

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
)

// csiNodeAnnotation is on every node that a CSI driver has registered with.
const csiNodeAnnotation = "csi.volume.kubernetes.io/nodeid"

// bind notes the volumes of the workloads' claims.
func (r *Reader) bind(ctx context.Context, workloads []events.Workload) error {
	for _, w := range workloads {
		for _, name := range w.Volumes {
			if r.bound[w.Namespace+"/"+name] != "" || w.Host == "" {
				continue
			}
			volume, err := r.volumeOfClaim(ctx, w.Namespace, name)
			r.bound[w.Namespace+"/"+name] = volume
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// volumeOfClaim returns nothing for a claim that is unbound or gone.
func (r *Reader) volumeOfClaim(ctx context.Context, namespace, name string) (string, error) {
	if volume, known := r.claims[namespace+"/"+name]; known {
		return volume, nil
	}
	claim, err := r.cluster.Client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		claim = &corev1.PersistentVolumeClaim{}
	} else if err != nil {
		return "", err
	}
	r.claims[namespace+"/"+name] = claim.Spec.VolumeName
	return claim.Spec.VolumeName, nil
}

// templateVolumes returns the claim of each volume that the target's pods use, even those that went unseen.
func (r *Reader) templateVolumes(ctx context.Context) (claimOf map[string]string, err error) {
	claimOf = map[string]string{}
	bound := func(claim string) bool {
		volume, fault := r.volumeOfClaim(ctx, r.scope.Namespace, claim)
		err = cmp.Or(err, fault)
		if volume != "" {
			claimOf[volume] = claim
		}
		return volume != ""
	}
	claims := r.target.Claims()
	for _, claim := range claims.Named {
		bound(claim)
	}
	for _, prefix := range claims.Numbered {
		for ordinal := claims.First; bound(prefix + strconv.Itoa(ordinal)); {
			ordinal++
		}
	}
	return claimOf, err
}

// volume returns an empty one if it is gone.
func (r *Reader) volume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	if r.volumes[name] == nil {
		volume, err := r.cluster.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			volume = &corev1.PersistentVolume{}
		} else if err != nil {
			return nil, err
		}
		r.volumes[name] = volume
	}
	return r.volumes[name], nil
}

// volumeFacts returns every volume on a drained node, whether or not the drain saw the pod that brought
// it. For another target it returns those of the pods in scope, and of its template.
func (r *Reader) volumeFacts(ctx context.Context, from sources) (facts []events.Volume, err error) {
	users := slices.DeleteFunc(r.tracker.InScope(), func(w events.Workload) bool { return len(w.Volumes) == 0 })
	own, err := r.templateVolumes(ctx)
	if err != nil {
		return nil, err
	}
	node := &corev1.Node{}
	if r.node != "" {
		nodes, err := from.nodes(watching.Scope{Name: r.node})
		if err != nil {
			return nil, err
		} else if len(nodes) > 0 {
			node = nodes[0]
		}
	} else if len(users)+len(own) == 0 {
		return nil, nil
	}
	attachments, err := from.attachments(watching.Scope{})
	// Without a CSI driver, nothing can have been attached that the node itself would not list.
	if apierrors.IsForbidden(err) && len(users)+len(own) == 0 && node.Annotations[csiNodeAnnotation] == "" && len(node.Status.VolumesAttached) == 0 {
		err = nil
	}
	attachments = slices.DeleteFunc(attachments, func(a *storagev1.VolumeAttachment) bool {
		return a.Spec.NodeName != r.node && own[ptr.Deref(a.Spec.Source.PersistentVolumeName, "")] == "" &&
			!slices.ContainsFunc(users, func(w events.Workload) bool { return w.Host == a.Spec.NodeName })
	})
	if err != nil || len(attachments)+len(node.Status.VolumesInUse) == 0 {
		return nil, err
	}
	staying, err := r.staying(ctx, from, attachments, len(node.Status.VolumesInUse) > 0)
	err = cmp.Or(err, r.bind(ctx, users))
	if err != nil {
		return nil, err
	}
	for _, attachment := range attachments {
		fact := events.Volume{Name: ptr.Deref(attachment.Spec.Source.PersistentVolumeName, attachment.Name), Host: attachment.Spec.NodeName, State: events.VolumeAttached}
		fact.Staying = staying.volumes[place{fact.Host, fact.Name}]
		if attachment.Status.DetachError != nil {
			fact.Fault = attachment.Status.DetachError.Message
		}
		if err := r.findUser(ctx, users, &fact); err != nil {
			return nil, err
		}
		fact.Claim = cmp.Or(fact.Claim, own[fact.Name])
		if r.node != "" || fact.Claim != "" {
			facts = append(facts, fact)
		}
	}
	for _, volume := range node.Status.VolumesInUse {
		if !slices.ContainsFunc(attachments, func(a *storagev1.VolumeAttachment) bool { return a.Name == attachmentName(volume, r.node) }) {
			facts = append(facts, events.Volume{Name: string(volume), Host: r.node, State: events.VolumeMounted, Staying: staying.uses(volume)})
		}
	}
	return facts, nil
}

// findUser names the pod in scope that had the volume on its host. If a claim was deleted or replaced
// before this process read it, only the volume still says whose it was.
func (r *Reader) findUser(ctx context.Context, users []events.Workload, fact *events.Volume) error {
	for _, w := range users {
		for _, name := range w.Volumes {
			bound := r.bound[w.Namespace+"/"+name]
			own := w.Host == fact.Host && bound == fact.Name
			if w.Host == fact.Host && !own && (bound == "" || r.resumed) {
				volume, err := r.volume(ctx, fact.Name)
				if err != nil {
					return err
				}
				ref := volume.Spec.ClaimRef
				own = ref != nil && ref.Namespace == w.Namespace && ref.Name == name
			}
			if own {
				fact.Workload = pods.Label(w)
				fact.Claim = name
				return nil
			}
		}
	}
	return nil
}

// attachmentName returns what Kubernetes calls the attachment of a CSI volume to a node, or nothing for another kind.
func attachmentName(volume corev1.UniqueVolumeName, node string) string {
	rest, csi := strings.CutPrefix(string(volume), "kubernetes.io/csi/")
	driver, handle, _ := strings.Cut(rest, "^")
	if !csi {
		return ""
	}
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}
