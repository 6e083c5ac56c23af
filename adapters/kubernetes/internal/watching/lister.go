package watching

import (
	"context"
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

const (
	pageSize = 1000
	// glanceSize is the first page of a search, which often needs no more.
	glanceSize = 50
)

// Scope picks objects. Each field that is set must match, and Node is for pods alone.
type Scope struct{ Namespace, Name, Node string }

func (s Scope) fieldSelector() string {
	set := fields.Set{"metadata.name": s.Name, "spec.nodeName": s.Node}
	maps.DeleteFunc(set, func(_, value string) bool { return value == "" })
	return set.AsSelector().String()
}

func (s Scope) has(item Object) bool {
	if pod, isPod := item.(*corev1.Pod); isPod && s.Node != "" && pod.Spec.NodeName != s.Node {
		return false
	}
	inNamespace := s.Namespace == "" || s.Namespace == item.GetNamespace()
	named := s.Name == "" || s.Name == item.GetName()
	return inNamespace && named
}

// Object is any of the API's.
type Object interface {
	runtime.Object
	metav1.Object
}

// Client is a typed client of one resource.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Lister reads the objects of one type that are in a scope.
type Lister[T Object] struct {
	scope Scope
	// LabelSelector is for lists only. On a watch, a relabelled object would look like a deleted one.
	LabelSelector string
	page          func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch         func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// backlog is set where a shared watch may have the changes from one revision to another.
	backlog func(ctx context.Context, from, until uint64) ([]change, bool)
}

// ListerOf takes a client that is already confined to the scope's namespace.
func ListerOf[T Object, L runtime.Object](client Client[L], scope Scope) Lister[T] {
	page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
		defer cancel()
		return client.List(ctx, options)
	}
	return Lister[T]{scope: scope, page: page, watch: client.Watch}
}

// Each reads consistently, a page at a time, and returns the revision that it read at.
func (l Lister[T]) Each(ctx context.Context, visit func(T) error) (uint64, error) {
	return l.each(ctx, pageSize, visit)
}

var errFound = errors.New("the search is over")

// Search is Each, but reads no further than the object for which found holds.
func (l Lister[T]) Search(ctx context.Context, found func(T) bool) error {
	_, err := l.each(ctx, glanceSize, func(item T) error {
		if found(item) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return nil
	}
	return err
}

func (l Lister[T]) each(ctx context.Context, firstPage int64, visit func(T) error) (uint64, error) {
	options := metav1.ListOptions{FieldSelector: l.scope.fieldSelector(), LabelSelector: l.LabelSelector, Limit: firstPage}
	for {
		page, err := l.page(ctx, options)
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error { return visit(item.(T)) })
		}
		if err != nil {
			return 0, err
		}
		list := page.(metav1.ListInterface)
		options.Continue = list.GetContinue()
		options.Limit = pageSize
		if options.Continue == "" {
			return kubeapi.Revision(list.GetResourceVersion()), nil
		}
	}
}

// All is Each into a slice.
func (l Lister[T]) All(ctx context.Context) (items []T, rev uint64, err error) {
	rev, err = l.Each(ctx, func(item T) error {
		items = append(items, item)
		return nil
	})
	return items, rev, err
}

// GetOne returns the one object that the lister selects, or nil, with a revision for either.
func GetOne[T Object](ctx context.Context, l Lister[T]) (item T, rev, listRev uint64, err error) {
	items, listRev, err := l.All(ctx)
	if len(items) == 0 {
		return item, listRev, listRev, err
	}
	return items[0], kubeapi.Revision(items[0].GetResourceVersion()), listRev, err
}
