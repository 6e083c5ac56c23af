package actions

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// dryRunPatience keeps a forecast within the time that a service has to answer.
const dryRunPatience = 5 * time.Second

var dryRun = []string{metav1.DryRunAll}

// DryRun adds what the API server's admission would deny of a drain. Budgets are left to the forecast, which can say more.
func DryRun(ctx context.Context, client clientset.Interface, node string, stops []events.Workload, policy events.Policy, forecast *wire.Forecast) {
	ctx, cancel := pace.Within(ctx, dryRunPatience)
	defer cancel()
	refusals := make([]error, len(stops))
	var cordon error
	var asking errgroup.Group
	asking.SetLimit(concurrentEvictions)
	if node != "" {
		asking.Go(func() error {
			_, cordon = client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`),
				metav1.PatchOptions{FieldManager: kubeapi.FieldManager, DryRun: dryRun})
			return nil
		})
	}
	for i, w := range stops {
		options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(w.UID), DryRun: dryRun}
		asking.Go(func() error {
			refusals[i] = evict(ctx, client, w, events.Opened{Terms: events.Terms{Policy: policy}}, options)
			return nil
		})
	}
	_ = asking.Wait()
	timeout := wire.Warns
	if node != "" && cordon == nil { // so the server itself is not slow
		timeout = wire.Blocks
	}
	add := func(blocker events.Blocker, what string, err error) {
		if err == nil || noDenial(err) {
			return
		}
		if errors.Is(err, context.DeadlineExceeded) {
			blocker.Message = "the API server did not answer a dry run of " + what + " in " + dryRunPatience.String() + "; an admission webhook may hang"
			forecast.Add(timeout, blocker)
			return
		}
		blocker.Message = "the API server refuses a dry run of " + what + ": " + kubeapi.Explain(err).Error()
		forecast.Add(wire.Blocks, blocker)
	}
	add(events.Blocker{Reason: events.ReasonTargetOpen}, "the cordon", cordon)
	for i, w := range stops {
		if label := pods.Label(w); !budgetsOverlap(forecast, label) {
			add(events.Blocker{Reason: events.ReasonEvictionRefused, Workload: label}, "its eviction", refusals[i])
		}
	}
}

// noDenial reports whether the object has gone or changed, or a budget refused.
func noDenial(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)
}

// budgetsOverlap reports whether the forecast has found that they do. The API server then gives an error with no cause.
func budgetsOverlap(forecast *wire.Forecast, workload string) bool {
	return slices.ContainsFunc(forecast.Findings, func(f wire.Finding) bool {
		return f.Workload == workload && f.Reason == events.ReasonDisruptionBudget && strings.Contains(f.Subject, ",")
	})
}
