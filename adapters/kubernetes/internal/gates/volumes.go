package gates

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
)

// csiNodeAnnotation is on every node that a CSI driver has registered with.
const csiNodeAnnotation = "csi.volume.kubernetes.io/nodeid"

// volumeFacts returns every volume on a drained node, whether or not the drain saw the pod that brought
// it. For another target it returns those of the pods in scope, and of its template.
func (r *Reader) volumeFacts(ctx context.Context, from sources) ([]events.Volume, error) {
	scope, err := r.volumeScope(ctx, from)
	if err != nil {
		return nil, err
	}
	if r.node == "" && !scope.hasClaims() {
		return nil, nil
	}
	attachments, err := r.attachmentsIn(scope, from)
	if err != nil {
		return nil, err
	}
	mounted := scope.node.Status.VolumesInUse
	if len(attachments) == 0 && len(mounted) == 0 {
		return nil, nil
	}
	staying, err := r.staying(ctx, from, attachments, len(mounted) > 0)
	err = cmp.Or(err, r.bind(ctx, scope.users))
	if err != nil {
		return nil, err
	}
	var facts []events.Volume
	for _, attachment := range attachments {
		fact, err := r.attachedFact(ctx, scope, attachment)
		if err != nil {
			return nil, err
		}
		fact.Staying = staying.volumes[place{fact.Host, fact.Name}]
		if r.node != "" || fact.Claim != "" {
			facts = append(facts, fact)
		}
	}
	for _, volume := range mounted {
		name := attachmentName(volume, r.node)
		if !slices.ContainsFunc(attachments, func(a *storagev1.VolumeAttachment) bool { return a.Name == name }) {
			fact := events.Volume{Name: string(volume), Host: r.node, State: events.VolumeMounted, Staying: staying.uses(volume)}
			fact.Workload = r.runningUser(ctx, from, volume)
			facts = append(facts, fact)
		}
	}
	return facts, nil
}

// runningUser names the pod in scope that runs on with the mount, as one does that another tool spares.
// A mount whose user cannot be read has none, and so holds.
func (r *Reader) runningUser(ctx context.Context, from sources, volume corev1.UniqueVolumeName) string {
	running := slices.DeleteFunc(r.tracker.InScope(), func(w events.Workload) bool { return w.Phase != events.PhaseRunning })
	if len(running) == 0 {
		return ""
	}
	all, _ := from.pods(r.scope)
	for _, pod := range all {
		i := slices.IndexFunc(running, func(w events.Workload) bool { return w.UID == string(pod.UID) })
		its := stayingVolumes{volumes: map[place]bool{}}
		if i >= 0 && r.addStaying(ctx, &its, pod, true) == nil && its.uses(volume) {
			return pods.Label(running[i])
		}
	}
	return ""
}

// volumeScope says which volumes are a drain's.
type volumeScope struct {
	// users are the pods in scope that have claims.
	users []events.Workload
	// claimOf holds, by volume, the claims of the target's template.
	claimOf map[string]string
	// node is empty unless a whole node is drained, and still exists.
	node *corev1.Node
}

func (r *Reader) volumeScope(ctx context.Context, from sources) (scope volumeScope, err error) {
	scope.node = &corev1.Node{}
	scope.users = slices.DeleteFunc(r.tracker.InScope(), func(w events.Workload) bool { return len(w.Volumes) == 0 })
	scope.claimOf, err = r.templateVolumes(ctx)
	if err != nil || r.node == "" {
		return scope, err
	}
	nodes, err := from.nodes(watching.Scope{Name: r.node})
	if len(nodes) > 0 {
		scope.node = nodes[0]
	}
	return scope, err
}

func (s volumeScope) hasClaims() bool { return len(s.users) > 0 || len(s.claimOf) > 0 }

// mayHaveAttachments is false without a CSI driver, when nothing can be attached that the node itself would not list.
func (s volumeScope) mayHaveAttachments() bool {
	return s.hasClaims() || s.node.Annotations[csiNodeAnnotation] != "" || len(s.node.Status.VolumesAttached) > 0
}

// attachmentsIn returns those that may be the drain's.
func (r *Reader) attachmentsIn(scope volumeScope, from sources) ([]*storagev1.VolumeAttachment, error) {
	all, err := from.attachments(watching.Scope{})
	if apierrors.IsForbidden(err) && !scope.mayHaveAttachments() {
		err = nil
	}
	return slices.DeleteFunc(all, func(a *storagev1.VolumeAttachment) bool {
		onDrainedNode := a.Spec.NodeName == r.node
		ofTemplate := scope.claimOf[ptr.Deref(a.Spec.Source.PersistentVolumeName, "")] != ""
		besideUser := slices.ContainsFunc(scope.users, func(w events.Workload) bool { return w.Host == a.Spec.NodeName })
		return !onDrainedNode && !ofTemplate && !besideUser
	}), err
}

func (r *Reader) attachedFact(ctx context.Context, scope volumeScope, attachment *storagev1.VolumeAttachment) (events.Volume, error) {
	fact := events.Volume{
		Name: ptr.Deref(attachment.Spec.Source.PersistentVolumeName, attachment.Name),
		Host: attachment.Spec.NodeName, State: events.VolumeAttached,
	}
	if attachment.Status.DetachError != nil {
		fact.Fault = attachment.Status.DetachError.Message
	}
	err := r.findUser(ctx, scope.users, &fact)
	fact.Claim = cmp.Or(fact.Claim, scope.claimOf[fact.Name])
	return fact, err
}

// findUser names the pod in scope that had the volume on its host.
func (r *Reader) findUser(ctx context.Context, users []events.Workload, fact *events.Volume) error {
	for _, w := range users {
		if w.Host != fact.Host {
			continue
		}
		for _, claim := range w.Volumes {
			held, err := r.claimHeld(ctx, w.Namespace, claim, fact.Name)
			if err != nil {
				return err
			}
			if held {
				fact.Workload = pods.Label(w)
				fact.Claim = claim
				return nil
			}
		}
	}
	return nil
}

// claimHeld reports whether the claim was bound to the volume. If it was deleted or replaced
// before this process read it, only the volume still says so.
func (r *Reader) claimHeld(ctx context.Context, namespace, claim, volumeName string) (bool, error) {
	bound := r.bound[namespace+"/"+claim]
	if bound == volumeName {
		return true, nil
	}
	if bound != "" && !r.resumed {
		return false, nil
	}
	volume, err := r.volume(ctx, volumeName)
	if err != nil {
		return false, err
	}
	ref := volume.Spec.ClaimRef
	return ref != nil && ref.Namespace == namespace && ref.Name == claim, nil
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
