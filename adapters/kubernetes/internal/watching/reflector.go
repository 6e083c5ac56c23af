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
	// watchSeconds renews each watch, in case a proxy has silently dropped it.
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

// reflection is one run of a Reflector.
type reflection[T Object] struct {
	Reflector[T]
	// position is the revision up to which every change has been delivered. It is zero after a gap.
	position uint64
	// listed is set while the last list, which was read at listedAt, needs no repeat.
	listed   bool
	listedAt uint64
	// behind is set while the watch has a backlog, if anyone asks.
	behind bool
	// failures counts the tries since a watch last made progress.
	failures int
}

// Run works until the context ends.
func (r Reflector[T]) Run(ctx context.Context) {
	run := &reflection[T]{Reflector: r, position: r.From}
	for ctx.Err() == nil {
		if err := run.listAndWatch(ctx); err != nil && ctx.Err() == nil {
			run.fail(ctx, err)
		}
		pace.Pause(ctx, pace.BackOff(run.failures, MaxRetryPause))
		run.failures++
	}
}

// listAndWatch returns when a request fails, or a watch ends at once with nothing.
func (r *reflection[T]) listAndWatch(ctx context.Context) error {
	if !r.listed {
		if err := r.list(ctx); err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		began := time.Now()
		before := r.position
		if err := r.stream(ctx); err != nil {
			return err
		}
		progressed := r.position > before || r.behind || time.Since(began) > time.Second
		if !progressed {
			return nil
		}
		r.failures = 0
		backlogDelivered := r.position == before || r.position >= r.listedAt
		if r.behind && backlogDelivered && ctx.Err() == nil {
			r.setBehind(false)
		}
	}
	return nil
}

func (r *reflection[T]) list(ctx context.Context) error {
	rev, err := r.List(ctx, r.position == 0)
	if err != nil {
		return err
	}
	r.listed = true
	r.listedAt = rev
	r.position = min(cmp.Or(r.position, rev), rev)
	r.setBehind(r.position < rev)
	if !r.behind {
		return nil
	}
	err = r.catchUp(ctx)
	if r.position >= rev {
		r.setBehind(false)
	}
	return err
}

// fail reports the fault, and prepares the next try.
func (r *reflection[T]) fail(ctx context.Context, err error) {
	if Expired(err) {
		r.position = 0
		r.listed = false
		err = fmt.Errorf("the watch expired: %w", err)
	}
	// The next list says how far the backlog reaches, or stands in for a watch that is not allowed.
	if r.Behind != nil || r.Relist || apierrors.IsForbidden(err) {
		r.listed = false
	}
	r.setBehind(true)
	r.Health(kubeapi.Explain(err))
	if crowded := (*crowdedError)(nil); errors.As(err, &crowded) {
		crowded.await(ctx)
	}
}

// Expired reports whether the API server cannot watch from the position.
func Expired(err error) bool {
	return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

func (r *reflection[T]) setBehind(behind bool) {
	if r.Behind != nil {
		r.behind = behind
		r.Behind(behind)
	}
}

// catchUp delivers the backlog from a shared watch, if there is one that has it.
func (r *reflection[T]) catchUp(ctx context.Context) error {
	if r.Lister.backlog == nil {
		return nil
	}
	changes, whole := r.Lister.backlog(ctx, r.position, r.listedAt)
	if !whole {
		return nil
	}
	for _, c := range changes {
		if err := r.Changed(c.Object.(T), c.Type == watch.Deleted); err != nil {
			return err
		}
		r.position = c.rev
	}
	r.position = max(r.position, r.listedAt)
	return nil
}

// brokenWatch is what client-go returns when the connection closes before a watch begins.
var brokenWatch = reflect.TypeOf(watch.NewEmptyWatch())

// stream delivers one watch.
func (r *reflection[T]) stream(ctx context.Context) error {
	timeout := int64(watchSeconds)
	if r.behind {
		timeout = backlogSeconds
	}
	watcher, err := r.Lister.watch(ctx, metav1.ListOptions{
		FieldSelector: r.Lister.scope.fieldSelector(), ResourceVersion: strconv.FormatUint(r.position, 10),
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
		r.position = kubeapi.Revision(item.GetResourceVersion())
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
