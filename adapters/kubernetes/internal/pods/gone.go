package pods

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// Gone says what has become of pods since their revisions.
func Gone(ctx context.Context, lister watching.Lister[*corev1.Pod], unwatched []events.Workload) (gone fsm.Gone, err error) {
	h := history{lister: lister, missing: map[string]events.Workload{}, ends: map[string]events.Workload{}}
	for _, w := range unwatched {
		if w.Rev >= h.missing[w.UID].Rev {
			h.missing[w.UID] = w
		}
	}
	sought := len(h.missing)
	h.listedAt, err = lister.Each(ctx, func(pod *corev1.Pod) error {
		delete(h.missing, string(pod.UID))
		return nil
	})
	if err != nil {
		return gone, err
	}
	if len(h.missing) < sought {
		gone.Position = h.listedAt
	}
	readAll := h.read(ctx)
	for _, uid := range slices.Sorted(maps.Keys(h.missing)) {
		last := h.missing[uid]
		end, told := h.ends[uid]
		switch {
		case told:
			end.LastBoot = last.LastBoot
			gone.Told = append(gone.Told, end)
		case readAll:
			gone.Untold = append(gone.Untold, VanishedInGap(last, h.listedAt))
		default:
			gone.Suspect = append(gone.Suspect, VanishedInGap(last, h.listedAt))
		}
	}
	return gone, nil
}

// history looks for the deletions of the pods that a list no longer shows.
type history struct {
	lister   watching.Lister[*corev1.Pod]
	listedAt uint64
	// missing holds those pods as they were last seen, and ends as their deletions show them. Both are by UID.
	missing, ends map[string]events.Workload
}

// read goes back as far as the API server remembers, and reports whether it has read all of that.
func (h *history) read(ctx context.Context) (readAll bool) {
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	var revisions []uint64
	for _, w := range h.missing {
		revisions = append(revisions, w.Rev)
	}
	slices.Sort(revisions)
	for _, from := range slices.Compact(revisions) {
		if fault := h.replay(ctx, from); !watching.Expired(fault) {
			return fault == nil && ctx.Err() == nil
		}
	}
	return true
}

func (h *history) replay(ctx context.Context, from uint64) (fault error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Reflector[*corev1.Pod]{
		Lister: h.lister,
		From:   from,
		List:   func(context.Context, bool) (uint64, error) { return h.listedAt, nil },
		Changed: func(pod *corev1.Pod, deleted bool) error {
			last, isMissing := h.missing[string(pod.UID)]
			if isMissing && deleted {
				h.ends[last.UID] = Rules{}.Describe(pod, deleted, last)
			}
			if len(h.ends) == len(h.missing) {
				stop()
			}
			return nil
		},
		Behind: func(behind bool) {
			if !behind {
				stop()
			}
		},
		Health: func(err error) {
			if err != nil {
				fault = err
				stop()
			}
		},
	}.Run(ctx)
	return fault
}
