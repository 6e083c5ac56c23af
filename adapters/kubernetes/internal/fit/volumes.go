package fit

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/component-helpers/storage/volume"
)

// volumes is what a pod's volumes ask of a node.
type volumes struct {
	filters []filter
	// drivers are the CSI drivers that would attach them.
	drivers []string
	// unknown is what is not modelled.
	unknown string
}

func (c *Cluster) volumesOf(ctx context.Context, pod *corev1.Pod) (found volumes) {
	for _, source := range pod.Spec.Volumes {
		if source.Ephemeral != nil {
			found.unknown = "a volume would have to be provisioned for it"
		}
		if source.PersistentVolumeClaim == nil {
			continue
		}
		claim := source.PersistentVolumeClaim.ClaimName
		if bound := c.boundTo(ctx, pod.Namespace, claim); bound != nil {
			found.add(claim, bound)
		} else {
			found.unknown = "the volume of its claim " + claim + " is not bound, or cannot be read"
		}
	}
	return found
}

// boundTo returns nil if the claim has no volume that can be read.
func (c *Cluster) boundTo(ctx context.Context, namespace, name string) *corev1.PersistentVolume {
	claim, err := c.objects.Claims.Get(ctx, namespace, name)
	if err != nil || claim.Spec.VolumeName == "" {
		return nil
	}
	bound, err := c.objects.Volumes.Get(ctx, "", claim.Spec.VolumeName)
	if err != nil {
		return nil
	}
	return bound
}

func (v *volumes) add(claim string, bound *corev1.PersistentVolume) {
	v.filters = append(v.filters,
		filter{refusal: "outside the node affinity of its volume " + claim, passes: func(n *node) bool { return volume.CheckNodeAffinity(bound, n.Labels) == nil }},
		filter{refusal: "outside the zone of its volume " + claim, passes: func(n *node) bool { return isInZoneOf(bound, n) }})
	switch source := bound.Spec.PersistentVolumeSource; {
	case source.CSI != nil:
		v.drivers = append(v.drivers, source.CSI.Driver)
	case source.AWSElasticBlockStore != nil, source.GCEPersistentDisk != nil, source.AzureDisk != nil, source.Cinder != nil:
		v.unknown = "a node's limit on attached disks is not modelled"
	}
}

// zoneLabels maps each label that ties a volume to a place to its present name.
var zoneLabels = map[string]string{
	corev1.LabelTopologyZone:            corev1.LabelTopologyZone,
	corev1.LabelTopologyRegion:          corev1.LabelTopologyRegion,
	corev1.LabelFailureDomainBetaZone:   corev1.LabelTopologyZone,
	corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
}

// isInZoneOf passes a node that has none of those labels, as the scheduler does.
func isInZoneOf(bound *corev1.PersistentVolume, n *node) bool {
	labelled := false
	inZone := true
	for label, presentName := range zoneLabels {
		labelled = labelled || n.Labels[label] != ""
		zones := bound.Labels[label]
		own := cmp.Or(n.Labels[label], n.Labels[presentName])
		if zones != "" && !slices.Contains(strings.Split(zones, "__"), own) {
			inZone = false
		}
	}
	return inZone || !labelled
}

// attachLimit says why the node may be unable to attach the volumes, or nothing.
func (c *Cluster) attachLimit(ctx context.Context, v volumes, n *node) string {
	if len(v.drivers) == 0 {
		return ""
	}
	record, err := c.objects.CSINodes.Get(ctx, "", n.Name)
	if apierrors.IsNotFound(err) {
		return ""
	}
	limits := func(driver storagev1.CSINodeDriver) bool {
		return slices.Contains(v.drivers, driver.Name) && driver.Allocatable != nil && driver.Allocatable.Count != nil
	}
	if err != nil || slices.ContainsFunc(record.Spec.Drivers, limits) {
		return "a node's limit on attached CSI volumes is not modelled"
	}
	return ""
}
