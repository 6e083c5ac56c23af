package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/events"
)

const (
	budgetPods  = 30
	gatedDrains = 200
)

// heldDrain is a command whose node's pods are all held by one spent budget.
type heldDrain struct {
	*front
	client *kubernetes.Clientset
	budget *policyv1.PodDisruptionBudget
	asked  chan time.Time
	cmd    *exec.Cmd
}

func measureBudget(ctx context.Context, results *table) error {
	ours, err := holdByBudget(ctx, "held-allclear", built("allclear"), "drain", "--data-dir", scratch("budget"))
	if err != nil {
		return err
	}
	defer ours.stop()
	theirs, err := holdByBudget(ctx, "held-kubectl", "kubectl", "drain")
	if err != nil {
		return err
	}
	defer theirs.stop()
	time.Sleep(30 * time.Second)
	before := theirs.requests.Load()
	sent := ours.count(time.Minute)
	results.add(row{"30 pods held by one spent budget, requests in a minute", "at most 30", fmt.Sprint(sent),
		fmt.Sprint("kubectl ", theirs.requests.Load()-before), sent <= 30, realServer})
	lag, err := ours.allowOne(ctx)
	peerLag, peerErr := theirs.allowOne(ctx)
	if err := cmp.Or(err, peerErr); err != nil {
		return err
	}
	results.add(row{"The budget's change to the eviction", "within 1 s", span(lag), "kubectl " + span(peerLag), lag <= time.Second, realServer})
	return nil
}

func holdByBudget(ctx context.Context, node, program string, args ...string) (h heldDrain, err error) {
	h.client, err = unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return h, err
	}
	k, err := newKubelet(ctx, h.client, node, budgetPods)
	if err != nil {
		return h, err
	}
	h.asked = make(chan time.Time, budgetPods)
	h.budget, err = h.client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{nodeLabel: node}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return h, err
	}
	if err := cmp.Or(h.allow(ctx, 0), k.watch(ctx, func(*corev1.Pod) { h.asked <- time.Now() })); err != nil {
		return h, err
	}
	h.front, err = frontRealServer(ctx, node)
	if err != nil {
		return h, err
	}
	h.cmd = exec.CommandContext(ctx, program, append(args, node, "--kubeconfig", h.kubeconfig)...)
	return h, h.cmd.Start()
}

// allow plays the budget's controller.
func (h *heldDrain) allow(ctx context.Context, disruptions int32) (err error) {
	h.budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: h.budget.Generation, DisruptionsAllowed: disruptions,
		CurrentHealthy: budgetPods + disruptions, DesiredHealthy: budgetPods, ExpectedPods: budgetPods + 1}
	h.budget, err = h.client.PolicyV1().PodDisruptionBudgets(h.budget.Namespace).UpdateStatus(ctx, h.budget, metav1.UpdateOptions{})
	return err
}

func (h *heldDrain) allowOne(ctx context.Context) (time.Duration, error) {
	if len(h.asked) > 0 {
		return 0, fmt.Errorf("a pod on %s was evicted against its budget", h.budget.Name)
	}
	began := time.Now()
	if err := h.allow(ctx, 1); err != nil {
		return 0, err
	}
	select {
	case at := <-h.asked:
		return at.Sub(began), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("no pod on %s was evicted: %w", h.budget.Name, ctx.Err())
	}
}

func (h *heldDrain) stop() {
	_ = h.cmd.Process.Kill()
	_ = h.cmd.Wait()
} // it would wait for ever

func measureGate(ctx context.Context, results *table) error {
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	counted, err := frontRealServer(ctx, "gate")
	if err != nil {
		return err
	}
	s, err := startService(ctx, "gate", counted.kubeconfig)
	if err != nil {
		return err
	}
	defer s.stop()
	const period = 20 * time.Second
	idle := counted.count(period)
	name := func(i int) string { return fmt.Sprint("gated-", i) }
	for i := range gatedDrains {
		if err := holdByVolume(ctx, client, name(i)); err != nil {
			return err
		}
	}
	for i := range gatedDrains {
		if _, err := s.await(ctx, events.Waiting, name(i)); err != nil {
			return err
		}
	}
	time.Sleep(10 * time.Second) // for each drain's first final read
	sent := counted.count(period)
	results.add(row{"200 drains held by a volume, requests a second", "at most 2", fmt.Sprintf("%.1f", float64(sent)/period.Seconds()),
		fmt.Sprintf("no drain: %.1f", float64(idle)/period.Seconds()), float64(sent) <= 2*period.Seconds(), realServer})

	released := make([]time.Time, gatedDrains)
	lags := make([]time.Duration, gatedDrains)
	for i := range released {
		time.Sleep(20 * time.Millisecond)
		released[i] = time.Now()
		if err := client.StorageV1().VolumeAttachments().Delete(ctx, name(i), metav1.DeleteOptions{}); err != nil {
			return err
		}
	}
	for i := range lags {
		outcome, err := s.await(ctx, events.Complete, name(i))
		lags[i] = outcome.at.Sub(released[i])
		if err != nil || lags[i] < 0 || !outcome.proves(0) {
			return cmp.Or(err, fmt.Errorf("a wrong outcome, %s after the detach: %s", lags[i], outcome.body))
		}
	}
	results.add(row{"Each detach to its announcement", "within 1 s", fmt.Sprintf("median %s, slowest %s", span(median(lags)), span(slices.Max(lags))),
		"the detach is zero", slices.Max(lags) <= time.Second, realServer})
	return nil
}

// holdByVolume makes an empty node that an autoscaler drains, with a volume that is still attached.
func holdByVolume(ctx context.Context, client *kubernetes.Clientset, node string) error {
	if _, err := newKubelet(ctx, client, node, 0); err != nil {
		return err
	}
	_, err := client.StorageV1().VolumeAttachments().Create(ctx, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: "disk.example.test", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &node}},
	}, metav1.CreateOptions{})
	if err == nil {
		_, err = client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType,
			[]byte(`{"spec":{"taints":[{"key":"karpenter.sh/disrupted","effect":"NoSchedule"}]}}`), metav1.PatchOptions{})
	}
	return err
}
