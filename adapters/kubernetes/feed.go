package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/retry"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/pace"
)

const (
	pageSize      = 1000
	maxRetryPause = time.Second
	// watchSeconds renews each watch, in case a proxy has dropped it without a word.
	watchSeconds = 300
)

type object interface {
	runtime.Object
	metav1.Object
}

type resourceClient[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// lister reads the objects of one type that match a field selector.
type lister[T object] struct {
	fieldSelector string
	labelSelector string // for lists only
	page          func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch         func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func listerOf[T object, L runtime.Object](client resourceClient[L], fieldSelector string) lister[T] {
	page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return client.List(ctx, options)
	}
	return lister[T]{fieldSelector: fieldSelector, page: page, watch: client.Watch}
}

func byName(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// each reads consistently, a page at a time, and returns the revision that it read at.
func (l lister[T]) each(ctx context.Context, visit func(T) error) (uint64, error) {
	options := metav1.ListOptions{FieldSelector: l.fieldSelector, LabelSelector: l.labelSelector, Limit: pageSize}
	for {
		page, err := l.page(ctx, options)
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error { return visit(item.(T)) })
		}
		if err != nil {
			return 0, err
		}
		list := page.(metav1.ListInterface)
		if options.Continue = list.GetContinue(); options.Continue == "" {
			return revision(list.GetResourceVersion()), nil
		}
	}
}

func (l lister[T]) all(ctx context.Context) (items []T, rev uint64, err error) {
	rev, err = l.each(ctx, func(item T) error { items = append(items, item); return nil })
	return items, rev, err
}

// feed lists and then watches. client-go's reflector cannot start from a stored position, and hides
// the gaps that decide whether a stop was seen.
type feed[T object] struct {
	lister[T]
	// from, unless zero, is where the first watch resumes, to replay what happened before the first list.
	from uint64
	// list reads everything. With gap set, what it does not find is gone, and no event will say how.
	list    func(ctx context.Context, gap bool) (uint64, error)
	changed func(item T, deleted bool) error
	health  func(error)
}

func (f feed[T]) run(ctx context.Context) {
	position, listed := f.from, false
	for failures := 0; ctx.Err() == nil; failures++ {
		var err error
		if !listed {
			var rev uint64
			if rev, err = f.list(ctx, position == 0); position == 0 || position > rev && err == nil {
				position = rev
			}
			listed = err == nil
		}
		if started, before := time.Now(), position; err == nil {
			if err = f.stream(ctx, &position); err == nil && (position > before || time.Since(started) > time.Second) {
				failures = -1
				continue
			}
		}
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) ||
			apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
			position, listed, err = 0, false, fmt.Errorf("the watch expired: %w", err)
		}
		if err != nil && ctx.Err() == nil {
			f.health(explain(err))
		}
		pace.Pause(ctx, pace.BackOff(failures, maxRetryPause))
	}
}

func (f feed[T]) stream(ctx context.Context, position *uint64) error {
	watcher, err := f.watch(ctx, metav1.ListOptions{
		FieldSelector: f.fieldSelector, ResourceVersion: strconv.FormatUint(*position, 10),
		AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchSeconds)),
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	if _, live := watcher.(*watch.StreamWatcher); !live {
		return errors.New("the connection closed before the watch began") // client-go reports this as an empty watch
	}
	f.health(nil)
	for event := range watcher.ResultChan() {
		item, ok := event.Object.(T)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		if event.Type != watch.Bookmark {
			if err := f.changed(item, event.Type == watch.Deleted); err != nil {
				return err
			}
		}
		*position = revision(item.GetResourceVersion())
	}
	return nil
}

// getOne returns the one object that the lister selects, or nil, with a revision for either.
func getOne[T object](ctx context.Context, l lister[T]) (item T, rev, listRev uint64, err error) {
	items, listRev, err := l.all(ctx)
	if len(items) == 0 {
		return item, listRev, listRev, err
	}
	return items[0], revision(items[0].GetResourceVersion()), listRev, err
}

func readOne[T object](ctx context.Context, l lister[T], observe func(T, uint64) []events.Event) ([]events.Event, error) {
	item, rev, _, err := getOne(ctx, l)
	if err != nil {
		return nil, err
	}
	return observe(item, rev), nil
}

// followOne reports the one object that the lister selects, or nil while there is none.
func followOne[T object](ctx context.Context, l lister[T], health func(error), report func(T, uint64)) {
	feed[T]{
		lister: l, health: health,
		list: func(ctx context.Context, _ bool) (uint64, error) {
			item, rev, listRev, err := getOne(ctx, l)
			if err == nil {
				report(item, rev)
			}
			return listRev, err
		},
		changed: func(item T, deleted bool) error {
			rev := revision(item.GetResourceVersion())
			if deleted {
				item = *new(T)
			}
			report(item, rev)
			return nil
		},
	}.run(ctx)
}

func onConflictRetry(update func() error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, update)
}
