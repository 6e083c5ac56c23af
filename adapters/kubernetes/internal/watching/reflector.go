package watching

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

const (
	// MaxRetryPause is the longest pause after a failed list or watch.
	MaxRetryPause = time.Second
	// watchSeconds renews each watch, in case a proxy has dropped it without a word.
	watchSeconds = 300
	// backlogSeconds is the life of a watch that is to deliver a backlog. Only its end marks the end of that.
	backlogSeconds = 1
)

// Reflector lists, and then watches.
type Reflector[T Object] struct {
	Lister Lister[T]
	// From, unless zero, is where the first watch resumes, to replay what happened before the first list.
	From uint64
	// List reads everything. With gap set, what it does not find is gone, and no event will say how.
	List    func(ctx context.Context, gap bool) (uint64, error)
	Changed func(item T, deleted bool) error
	Health  func(error)
	// Behind, if set, is told when the watch has a backlog, and when that has been delivered.
	Behind func(bool)
	// Relist has a list follow each watch that fails, for a reader that does not report faults.
	Relist bool
}

// Run works until the context ends.
func (r Reflector[T]) Run(ctx context.Context) {
	position := r.From
	listedAt := uint64(0)
	listed := false
	behind := false
	setBehind := func(now bool) {
		behind = now && r.Behind != nil
		if r.Behind != nil {
			r.Behind(behind)
		}
	}
	for failures := 0; ctx.Err() == nil; failures++ {
		var err error
		if !listed {
			listedAt, err = r.List(ctx, position == 0)
			if err == nil {
				position = min(cmp.Or(position, listedAt), listedAt)
				listed = true
				setBehind(position < listedAt)
			}
			if err == nil && behind {
				err = r.catchUp(ctx, &position, listedAt)
				if position >= listedAt {
					setBehind(false)
				}
			}
		}
		for progressed := true; err == nil && progressed && ctx.Err() == nil; {
			began := time.Now()
			before := position
			err = r.stream(ctx, &position, behind)
			progressed = position > before || behind || time.Since(began) > time.Second
			if err == nil && progressed {
				failures = 0
			}
			if err == nil && behind && ctx.Err() == nil && (position == before || position >= listedAt) {
				setBehind(false)
			}
		}
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) ||
			apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
			position = 0
			listed = false
			err = fmt.Errorf("the watch expired: %w", err)
		}
		if err != nil && ctx.Err() == nil {
			// The next list says how far the backlog reaches, or stands in for a watch that is not allowed.
			listed = listed && r.Behind == nil && !r.Relist && !apierrors.IsForbidden(err)
			setBehind(true)
			r.Health(kubeapi.Explain(err))
			if crowded := (*crowdedError)(nil); errors.As(err, &crowded) {
				crowded.await(ctx)
			}
		}
		pace.Pause(ctx, pace.BackOff(failures, MaxRetryPause))
	}
}

// catchUp delivers the backlog from a shared watch, if there is one that has it.
func (r Reflector[T]) catchUp(ctx context.Context, position *uint64, until uint64) error {
	if r.Lister.backlog == nil {
		return nil
	}
	changes, whole := r.Lister.backlog(ctx, *position, until)
	if !whole {
		return nil
	}
	for _, c := range changes {
		if err := r.Changed(c.Object.(T), c.Type == watch.Deleted); err != nil {
			return err
		}
		*position = c.rev
	}
	*position = max(*position, until)
	return nil
}

// brokenWatch is what client-go returns when the connection closes before a watch begins.
var brokenWatch = reflect.TypeOf(watch.NewEmptyWatch())

func (r Reflector[T]) stream(ctx context.Context, position *uint64, backlog bool) error {
	timeout := int64(watchSeconds)
	if backlog {
		timeout = backlogSeconds
	}
	watcher, err := r.Lister.watch(ctx, metav1.ListOptions{
		FieldSelector: r.Lister.scope.fieldSelector(), ResourceVersion: strconv.FormatUint(*position, 10),
		AllowWatchBookmarks: true, TimeoutSeconds: &timeout,
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	if reflect.TypeOf(watcher) == brokenWatch {
		return errors.New("the connection closed before the watch began")
	}
	if _, shared := watcher.(*subscription); !shared { // the server should have ended it by then
		defer time.AfterFunc(kubeapi.Seconds(timeout)+kubeapi.ContactTimeout, watcher.Stop).Stop()
	}
	r.Health(nil)
	for event := range watcher.ResultChan() {
		item, ok := event.Object.(T)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		if event.Type != watch.Bookmark {
			if err := r.Changed(item, event.Type == watch.Deleted); err != nil {
				return err
			}
		}
		*position = kubeapi.Revision(item.GetResourceVersion())
	}
	return nil
}

// FollowOne reports the one object that the lister selects, or nil while there is none.
func FollowOne[T Object](ctx context.Context, l Lister[T], health func(error), report func(T, uint64)) {
	Reflector[T]{
		Lister: l, Health: health,
		List: func(ctx context.Context, _ bool) (uint64, error) {
			item, rev, listRev, err := GetOne(ctx, l)
			if err == nil {
				report(item, rev)
			}
			return listRev, err
		},
		Changed: func(item T, deleted bool) error {
			rev := kubeapi.Revision(item.GetResourceVersion())
			if deleted {
				item = *new(T)
			}
			report(item, rev)
			return nil
		},
	}.Run(ctx)
}
