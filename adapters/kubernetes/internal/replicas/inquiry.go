package replicas

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// An answer about a budget is kept until that changes, or for this long.
const (
	troubleKeeps = 15 * time.Second
	gentleKeeps  = 2 * time.Minute
)

// answers is what has been looked up of one budget. Its lock has all of that one's pods share each read.
type answers struct {
	mu      pace.Mutex
	trouble answer[string]
	gentle  map[string]*answer[bool] // by pods.GroupKey
}

type answer[T string | bool] struct {
	value    T
	revision string
	at       time.Time
}

func (a *answer[T]) get(b *pods.Budget, keeps time.Duration, read func() T) T {
	if a.at.IsZero() || a.revision != b.ResourceVersion || time.Since(a.at) >= keeps {
		*a = answer[T]{read(), b.ResourceVersion, time.Now()}
	}
	return a.value
}

// Inquiry looks things up in the cluster. What cannot be read is left out of the advice.
func Inquiry(ctx context.Context, cluster *watching.Cluster, gentle bool) pods.Inquiry {
	i := inquiry{ctx, cluster}
	return pods.Inquiry{Gentle: gentle, Unhealthy: i.unhealthy, GentleFrees: i.gentleFrees}
}

type inquiry struct {
	ctx     context.Context
	cluster *watching.Cluster
}

func (i inquiry) answersOf(b *pods.Budget) *answers {
	stored, _ := i.cluster.BudgetInquiries.LoadOrStore(b.UID, &answers{gentle: map[string]*answer[bool]{}})
	return stored.(*answers)
}

func (i inquiry) unhealthy(b *pods.Budget) string {
	if b.Status.CurrentHealthy >= b.Status.ExpectedPods {
		return ""
	}
	known := i.answersOf(b)
	known.mu.Lock()
	defer known.mu.Unlock()
	return known.trouble.get(b, troubleKeeps, func() string { return i.firstTrouble(b) })
}

// firstTrouble says why the first of a budget's unready pods is so.
func (i inquiry) firstTrouble(b *pods.Budget) (trouble string) {
	ctx, cancel := pace.Within(i.ctx, kubeapi.ContactTimeout)
	defer cancel()
	lister := i.cluster.Pods(watching.Scope{Namespace: b.Namespace})
	if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
		lister.LabelSelector = selector.String()
	}
	_, _ = lister.Each(ctx, func(pod *corev1.Pod) error {
		if trouble == "" && pods.Active(pod) && !pods.Ready(pod) {
			trouble = pods.Trouble(pod)
		}
		return nil
	})
	return trouble
}

func (i inquiry) gentleFrees(b *pods.Budget, pod pods.Tracked) bool {
	known := i.answersOf(b)
	known.mu.Lock()
	defer known.mu.Unlock()
	key := pods.GroupKey(pod.Workload)
	if known.gentle[key] == nil {
		known.gentle[key] = &answer[bool]{}
	}
	return known.gentle[key].get(b, gentleKeeps, func() bool {
		ctx, cancel := pace.Within(i.ctx, kubeapi.ContactTimeout)
		defer cancel()
		return listedSources(ctx, i.cluster).look(pod.Host).SpareFrees(ctx, pod)
	})
}

// SpareFrees reports whether a gentle drain would start a spare replica for the pod, and so get it past its budget.
func (r Reading) SpareFrees(ctx context.Context, pod pods.Tracked) bool {
	if pod.Controller.Kind != "ReplicaSet" {
		return false
	}
	facts, err := r.Of(ctx, pod)
	return err == nil && facts.WantsSpare && facts.Surge > 0
}
