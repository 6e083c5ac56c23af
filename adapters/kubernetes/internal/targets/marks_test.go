package targets

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestARebalanceTaintClosesANodeAndIsNoDrain(t *testing.T) {
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: rebalanceTaint, Effect: corev1.TaintEffectNoSchedule}}}}
	if mark := DrainMark(node); mark.Drains || !mark.Tainted {
		t.Errorf("alone it gives %+v", mark)
	}
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: awsHandler + "/spot-itn", Effect: corev1.TaintEffectNoSchedule})
	if mark := DrainMark(node); !mark.Drains {
		t.Errorf("with a spot notice it gives %+v", mark)
	}
}
