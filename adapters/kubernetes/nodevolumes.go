package kubernetes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/events"
)

// csiNodeAnnotation is on every node that a CSI driver has registered with.
const csiNodeAnnotation = "csi.volume.kubernetes.io/nodeid"

// attachedToNode holds a node's drain for every volume there that no staying pod uses, whether or not
// the drain saw the pod that brought it.
func (g *volumeGate) attachedToNode(ctx context.Context) ([]events.Blocker, error) {
	client, name := g.adapter.client, g.agents.node
	node, _, _, err := getOne(ctx, listerOf[*corev1.Node](client.CoreV1().Nodes(), byName(name)))
	if err != nil {
		return nil, err
	}
	var inUse []corev1.UniqueVolumeName
	if node != nil && !g.orders.Load().Off { // only its kubelet takes a volume off this list
		inUse = node.Status.VolumesInUse
	}
	users := slices.DeleteFunc(g.tracker.inScope(), func(w events.Workload) bool { return len(w.Volumes) == 0 })
	var attachments []*storagev1.VolumeAttachment
	_, err = listerOf[*storagev1.VolumeAttachment](client.StorageV1().VolumeAttachments(), "").each(ctx, func(a *storagev1.VolumeAttachment) error {
		if a.Spec.NodeName == name {
			attachments = append(attachments, a)
		}
		return nil
	})
	// Without a CSI driver, nothing can have been attached that the node itself would not list.
	if apierrors.IsForbidden(err) && len(users) == 0 && node != nil && node.Annotations[csiNodeAnnotation] == "" && len(node.Status.VolumesAttached) == 0 {
		err = nil
	}
	if err != nil || len(attachments)+len(inUse) == 0 {
		return nil, err
	}
	staying, err := g.staying(ctx, len(inUse) > 0)
	if err != nil {
		return nil, err
	}
	var holds []events.Blocker
	for _, attachment := range attachments {
		if volume := ptr.Deref(attachment.Spec.Source.PersistentVolumeName, ""); !staying.volumes[volume] {
			workload, claim := g.userOf(users, volume)
			holds = append(holds, attachmentHold(attachment, workload, claim))
		}
	}
	for _, volume := range inUse {
		counted := slices.ContainsFunc(attachments, func(a *storagev1.VolumeAttachment) bool { return a.Name == attachmentName(volume, name) })
		if !counted && !staying.uses(volume) {
			holds = append(holds, events.Blocker{Reason: events.ReasonVolumeAttached, Subject: string(volume),
				Message: "the kubelet of " + name + " has yet to unmount the volume " + string(volume)})
		}
	}
	return holds, nil
}

func (g *volumeGate) userOf(users []events.Workload, volume string) (workload, claim string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range users {
		for _, claim := range w.Volumes {
			if volume != "" && g.volumes[w.Namespace+"/"+claim] == volume {
				return label(w), claim
			}
		}
	}
	return "", ""
}

// stayingVolumes are those of the pods that a node's drain leaves running.
type stayingVolumes struct {
	volumes map[string]bool
	// endings are how the node's own names for them end.
	endings []string
}

func (s stayingVolumes) uses(name corev1.UniqueVolumeName) bool {
	return slices.ContainsFunc(s.endings, func(ending string) bool { return strings.HasSuffix(string(name), "/"+ending) })
}

func (s *stayingVolumes) addDevice(iscsi *corev1.ISCSIVolumeSource, fc *corev1.FCVolumeSource) {
	switch {
	case iscsi != nil:
		s.endings = append(s.endings, fmt.Sprintf("%s:%s:%d", iscsi.TargetPortal, iscsi.IQN, iscsi.Lun))
	case fc != nil && len(fc.TargetWWNs) > 0:
		s.endings = append(s.endings, fmt.Sprintf("%v:%d", fc.TargetWWNs, ptr.Deref(fc.Lun, 0)))
	case fc != nil:
		s.endings = append(s.endings, fmt.Sprint(fc.WWIDs))
	}
}

func (s *stayingVolumes) addVolume(volume *corev1.PersistentVolume) {
	switch spec := volume.Spec; {
	case spec.CSI != nil:
		s.endings = append(s.endings, spec.CSI.Driver+"^"+spec.CSI.VolumeHandle)
	case spec.ISCSI != nil:
		s.addDevice(&corev1.ISCSIVolumeSource{TargetPortal: spec.ISCSI.TargetPortal, IQN: spec.ISCSI.IQN, Lun: spec.ISCSI.Lun}, nil)
	case spec.FC != nil:
		s.addDevice(nil, spec.FC)
	default:
		s.endings = append(s.endings, volume.Name)
	}
}

// staying reads the volumes themselves only if the node's names for them are needed.
func (g *volumeGate) staying(ctx context.Context, named bool) (stayingVolumes, error) {
	staying, core := stayingVolumes{volumes: map[string]bool{}}, g.adapter.client.CoreV1()
	_, err := g.pods().each(ctx, func(pod *corev1.Pod) error {
		if terminal(pod) || g.tracker.rules.describe(pod, false, events.Workload{}).Ignored == "" {
			return nil
		}
		for _, volume := range pod.Spec.Volumes {
			staying.addDevice(volume.ISCSI, volume.FC)
		}
		for _, name := range claims(pod) {
			claim, err := core.PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
			if err == nil && claim.Spec.VolumeName != "" {
				var volume *corev1.PersistentVolume
				if staying.volumes[claim.Spec.VolumeName] = true; named {
					if volume, err = core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{}); err == nil {
						staying.addVolume(volume)
					}
				}
			}
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		return nil
	})
	return staying, err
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
