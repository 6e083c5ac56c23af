//go:build realcluster

package realcluster

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// playVolume makes a claim that is bound to the volume pv-CLAIM, and attaches that to nodes.
func (k cluster) playVolume(t *testing.T, claim string, nodes ...string) podOption {
	t.Helper()
	volume, size := "pv-"+claim, corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	_, err := k.api.CoreV1().PersistentVolumes().Create(t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: volume},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: namespace, Name: claim},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk.rig.test", VolumeHandle: volume}},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	_, err = k.api.CoreV1().PersistentVolumeClaims(namespace).Create(t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: claim},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: volume, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}, metav1.CreateOptions{})
	must(t, err)
	for _, node := range nodes {
		_, err = k.api.StorageV1().VolumeAttachments().Create(t.Context(), &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: claim + "-" + node},
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: "disk.rig.test", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume},
			},
		}, metav1.CreateOptions{})
		must(t, err)
	}
	return withVolume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
}

func (k cluster) playDetach(t *testing.T, claim, node string) {
	t.Helper()
	must(t, k.api.StorageV1().VolumeAttachments().Delete(t.Context(), claim+"-"+node, metav1.DeleteOptions{}))
}

func TestFleetVolumes(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("waits for every attachment but those of the pods that stay", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			k.playReadyPod(t, "shipper", nodes[0], k.playVolume(t, "shipper", nodes[0]), controlledBy("DaemonSet", "shipper"))
			db := k.playReadyPod(t, "db", nodes[0], k.playVolume(t, "db", nodes...))
			d := newAllclear(t).drain(t, nodes[0], "--force")
			k.playEviction(t, db)

			v := d.explains(t, "VolumeAttached", "pv-db")
			equal(t, "the number of blockers", len(v.Blockers), 1)
			equal(t, "the workload", v.Blockers[0].Workload, "shop/db")
			k.playDetach(t, "db", nodes[0])
			d.ends(t, exitComplete)
		})

		t.Run("waits for volumes whose pods it never saw", func(t *testing.T) {
			node := k.playOneNode(t)
			k.playVolume(t, "left", node)
			k.playReadyPod(t, "agent", node, k.playVolume(t, "agent"), controlledBy("DaemonSet", "agent"))
			const agents, device = "kubernetes.io/csi/disk.rig.test^pv-agent", "kubernetes.io/iscsi/192.0.2.1:iqn.2001-04.test.rig:0"
			inUse := func(names ...string) {
				k.kubectl(t, "patch", "node", node, "--subresource=status", "--type=merge", "-p", `{"status":{"volumesInUse":["`+strings.Join(names, `","`)+`"]}}`)
			}
			inUse(agents, device)
			k.kubectl(t, "cordon", node)
			d := newAllclear(t).wait(t, node)

			equal(t, "the number of blockers", len(d.explains(t, "VolumeAttached", "pv-left").Blockers), 2)
			k.playDetach(t, "left", node)
			d.until(t, "the device alone to hold it", func(v verdict) bool { return len(v.Blockers) == 1 && v.Blockers[0].Subject == device })
			inUse(agents)
			d.ends(t, exitComplete)
		})

		t.Run("a denied right blocks where a driver could have attached something", func(t *testing.T) {
			k.applyShippedRoles(t)
			node, a := k.playOneNode(t), newAllclear(t, k.accountWithout(t, "list", "volumeattachments"))
			a.drain(t, node).ends(t, exitComplete)
			k.kubectl(t, "annotate", "node", node, `csi.volume.kubernetes.io/nodeid={"disk.rig.test":"1"}`)
			a.wait(t, node).explains(t, "VolumeAttached", "grant the right")
		})

		t.Run("can be switched off", func(t *testing.T) {
			node := k.playOneNode(t)
			queue := k.playReadyPod(t, "queue", node, k.playVolume(t, "queue", node))
			d := newAllclear(t).drain(t, node, "--force", "--wait-volumes=false")
			k.playEviction(t, queue)
			d.ends(t, exitComplete)
		})

		// An ephemeral volume's claim is deleted with its pod.
		t.Run("still waits after a resume, when the claim is gone", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			scratch := k.playReadyPod(t, "scratch", node, k.playVolume(t, "scratch", node))
			d := a.drain(t, node, "--force")
			k.playEviction(t, scratch)
			d.blockedBy(t, "VolumeAttached")
			d.signal(t, os.Interrupt)
			d.exits(t, exitDetached)
			k.kubectl(t, "patch", "pvc", "scratch", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
			k.kubectl(t, "delete", "pvc", "scratch")

			mentions(t, a.verdict(t, exitTimedOut, "drain", node, "--force", "--timeout", outOfTime).blocker("VolumeAttached").Message, "pv-scratch")
			k.playDetach(t, "scratch", node)
			a.drain(t, node, "--force").ends(t, exitComplete)
		})
	}, "NODES=0")
}
