package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

//go:embed pod.json
var podJSON []byte

// typicalPod is a running pod of a Deployment, with no name or node yet.
func typicalPod() (pod corev1.Pod, err error) {
	err = json.Unmarshal(podJSON, &pod)
	return pod, err
}

func readyNode(name string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

func exitedContainers() []corev1.ContainerStatus {
	return []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}}}
}

// writeRunningPods answers as a kubelet's /runningpods does.
func writeRunningPods(w http.ResponseWriter, uids []types.UID) {
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{Kind: "PodList", APIVersion: "v1"}, Items: make([]corev1.Pod, len(uids))}
	for i, uid := range uids {
		list.Items[i].UID = uid
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list) // the client may have left
}

// otherMetrics stands for the rest of a kubelet's metrics, which are about this long.
var otherMetrics = strings.Repeat(`kubelet_runtime_operations_duration_seconds_bucket{operation_type="list_containers",le="0.005"} 1`+"\n", 1000)

func writeMetrics(w io.Writer, node string) {
	fmt.Fprintf(w, "kubelet_node_name{node=%q} 1\n", node)
	_, _ = io.WriteString(w, otherMetrics) // the client may have left
	fmt.Fprintln(w, `kubelet_working_pods{config="orphan",lifecycle="sync",static=""} 0`)
}
