package actions

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// relabel sets a pod's template hash and its mark in one write, each to a JSON value.
func relabel(ctx context.Context, client clientset.Interface, namespace, name, uid, hash, mark string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:%s},"annotations":{%q:%s}}}`,
		uid, appsv1.DefaultDeploymentUniqueLabelKey, hash, pods.DetachedAnnotation, mark)
	_, err := client.CoreV1().Pods(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kubeapi.FieldManager})
	return kubeapi.Explain(err)
}

func jsonText(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}

// detach takes the pods that the work lists from their ReplicaSets, and renews the marks of those that it has taken.
func (a *Actor) detach(ctx context.Context, work *fsm.Work, intend port.Intend) {
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	due := slices.Clone(work.Detach)
	for _, w := range work.Open {
		if w.DetachedBy == a.opened.ID && w.Phase == events.PhaseRunning {
			due = append(due, w)
		}
	}
	for _, w := range due {
		if time.Since(a.markedAt[w.UID]) < pods.DetachmentRenewal {
			continue
		}
		action := events.Action{Kind: events.ActionDetach, UID: w.UID}
		if intend(ctx, action) != nil {
			return
		}
		a.markedAt[w.UID] = time.Now()
		hash := strings.TrimPrefix(w.Controller.Name, w.Controller.Group+"-")
		mark, err := json.Marshal(pods.Detachment{Drain: a.opened.ID, Hash: hash, ReplicaSet: w.Controller.Name, RenewedAt: time.Now().UTC()})
		if err == nil {
			err = relabel(ctx, a.cluster.Client, w.Namespace, w.Name, w.UID, "null", jsonText(string(mark)))
		}
		if ctx.Err() == nil {
			a.sink(port.Result(action, err))
		}
	}
}

func (a *Actor) exclude(parent context.Context, intend port.Intend) {
	ctx, cancel := pace.Within(parent, kubeapi.RequestTimeout)
	defer cancel()
	action := events.Action{Kind: events.ActionExclude}
	if time.Since(a.markedAt[a.opened.UID]) < time.Second || intend(ctx, action) != nil {
		return
	}
	a.markedAt[a.opened.UID] = time.Now()
	a.sink(port.Result(action, kubeapi.Explain(targets.Exclude(ctx, a.cluster.Client, a.opened.Target.Name, a.opened.UID))))
}
