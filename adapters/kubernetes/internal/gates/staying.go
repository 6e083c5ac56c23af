package gates

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
)

type place struct{ node, volume string }

// stayingVolumes are those of the pods that a drain leaves running.
type stayingVolumes struct {
	volumes map[place]bool
	// endings are how a node's own names for them end.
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

// stays reports whether the pod runs, and is outside the drain's scope.
func (r *Reader) stays(pod *corev1.Pod) bool {
	if pods.Terminal(pod) {
		return false
	}
	if known, joined := r.tracker.Get(string(pod.UID)); joined {
		return known.Ignored != ""
	}
	if r.node == "" {
		return true
	}
	return r.rules.Describe(pod, false, events.Workload{}).Ignored != "" // it has only just arrived
}

// staying looks at the nodes of the attachments. It reads the volumes themselves only if the drained node's names for them are needed.
func (r *Reader) staying(ctx context.Context, from sources, attachments []*storagev1.VolumeAttachment, named bool) (stayingVolumes, error) {
	staying := stayingVolumes{volumes: map[place]bool{}}
	all, err := from.pods(r.scope)
	for _, pod := range all {
		there := r.node != "" || slices.ContainsFunc(attachments, func(a *storagev1.VolumeAttachment) bool { return a.Spec.NodeName == pod.Spec.NodeName })
		if !there || !r.stays(pod) {
			continue
		}
		if err := r.addStaying(ctx, &staying, pod, named); err != nil {
			return staying, err
		}
	}
	return staying, err
}

func (r *Reader) addStaying(ctx context.Context, staying *stayingVolumes, pod *corev1.Pod, named bool) error {
	for _, volume := range pod.Spec.Volumes {
		staying.addDevice(volume.ISCSI, volume.FC)
	}
	for _, claim := range pods.Claims(pod) {
		name, err := r.volumeOfClaim(ctx, pod.Namespace, claim)
		if err != nil {
			return err
		}
		staying.volumes[place{pod.Spec.NodeName, name}] = true
		if !named || name == "" {
			continue
		}
		volume, err := r.volume(ctx, name)
		if err != nil {
			return err
		}
		staying.addVolume(volume)
	}
	return nil
}
