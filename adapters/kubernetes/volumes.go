package kubernetes

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/pace"
)

var volumeRights = []right{{verb: "list", group: "storage.k8s.io", resource: "volumeattachments"}}

// volumeGate holds a drain until its workloads' volumes have been detached from their nodes.
type volumeGate struct {
	*watcher

	mu pace.Mutex
	// volumes holds each claim's volume, by "namespace/name". An ephemeral claim goes with its pod, so it is read early.
	volumes map[string]string
}

type place struct{ node, volume string }

func (g *volumeGate) resolve(ctx context.Context, workloads []events.Workload) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range workloads {
		for _, name := range w.Volumes {
			if _, known := g.volumes[w.Namespace+"/"+name]; known || w.Host == "" {
				continue
			}
			claim, err := g.adapter.client.CoreV1().PersistentVolumeClaims(w.Namespace).Get(ctx, name, metav1.GetOptions{})
			if err == nil {
				g.volumes[w.Namespace+"/"+name] = claim.Spec.VolumeName
			} else if !apierrors.IsNotFound(err) {
				return err
			}
		}
	}
	return nil
}

func (g *volumeGate) holds(ctx context.Context) ([]events.Blocker, error) {
	attached := g.attached
	if g.agents.whole {
		attached = g.attachedToNode
	}
	holds, err := attached(ctx)
	if apierrors.IsForbidden(err) {
		return []events.Blocker{{Reason: events.ReasonVolumeAttached,
			Message: "cannot tell whether volumes are detached; grant the right, or use --wait-volumes=false: " + err.Error()}}, nil
	}
	return holds, err
}

func (g *volumeGate) attached(ctx context.Context) ([]events.Blocker, error) {
	users := slices.DeleteFunc(g.tracker.inScope(), func(w events.Workload) bool { return len(w.Volumes) == 0 })
	if err := g.resolve(ctx, users); err != nil || len(users) == 0 {
		return nil, err
	}
	attachments := map[place]*storagev1.VolumeAttachment{}
	_, err := listerOf[*storagev1.VolumeAttachment](g.adapter.client.StorageV1().VolumeAttachments(), "").each(ctx, func(a *storagev1.VolumeAttachment) error {
		if volume := a.Spec.Source.PersistentVolumeName; volume != nil {
			attachments[place{a.Spec.NodeName, *volume}] = a
		}
		return nil
	})
	if err != nil || len(attachments) == 0 {
		return nil, err
	}
	// A volume that a pod outside the scope still uses there will stay, and is not this drain's.
	shared := map[place]bool{}
	if _, err := g.pods().each(ctx, func(pod *corev1.Pod) error {
		if known, joined := g.tracker.get(string(pod.UID)); !terminal(pod) && (!joined || known.Ignored != "") {
			for _, claim := range claims(pod) {
				shared[place{pod.Spec.NodeName, pod.Namespace + "/" + claim}] = true
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	var holds []events.Blocker
	for _, w := range users {
		for _, name := range w.Volumes {
			claim := w.Namespace + "/" + name
			// In a drain that was resumed, the claim that was read may be a namesake of the pod's.
			if volume, known := g.volumes[claim]; !known || len(g.memory.Workloads) > 0 && attachments[place{w.Host, volume}] == nil {
				if err := g.trace(ctx, claim, w.Host, attachments); err != nil {
					return nil, err
				}
			}
			attachment := attachments[place{w.Host, g.volumes[claim]}]
			if attachment == nil || shared[place{w.Host, claim}] {
				continue
			}
			holds = append(holds, attachmentHold(attachment, label(w), name))
		}
	}
	return holds, nil
}

// attachmentHold names the workload and its claim, if they are known.
func attachmentHold(attachment *storagev1.VolumeAttachment, workload, claim string) events.Blocker {
	volume := ptr.Deref(attachment.Spec.Source.PersistentVolumeName, attachment.Name)
	message := "the volume " + volume
	if claim != "" {
		message += " of its claim " + claim
	}
	if message += " is still attached to " + attachment.Spec.NodeName; attachment.Status.DetachError != nil {
		message += ", and detaching fails: " + attachment.Status.DetachError.Message
	}
	return events.Blocker{Reason: events.ReasonVolumeAttached, Workload: workload, Subject: volume, Message: message}
}

// trace finds the volume of a claim that was deleted or replaced before this process read it, among those attached to a node.
func (g *volumeGate) trace(ctx context.Context, claim, node string, attachments map[place]*storagev1.VolumeAttachment) error {
	for at := range attachments {
		if at.node != node {
			continue
		}
		volume, err := g.adapter.client.CoreV1().PersistentVolumes().Get(ctx, at.volume, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		if ref := volume.Spec.ClaimRef; ref != nil && ref.Namespace+"/"+ref.Name == claim {
			g.volumes[claim] = at.volume
			break
		}
	}
	return nil
}

func claims(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			names = append(names, claim.ClaimName)
		} else if volume.Ephemeral != nil {
			names = append(names, pod.Name+"-"+volume.Name)
		}
	}
	return names
}
