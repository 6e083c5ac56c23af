package kubemodel

import (
	"encoding/binary"
	"net/http"
	"sort"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// The API server sends a bookmark each minute, and one shortly before a watch times out.
const (
	bookmarkInterval = time.Minute
	bookmarkLead     = 2 * time.Second
	defaultTimeout   = 30 * time.Minute
)

func frame(frames []byte, kind watch.EventType, o runtime.Object) []byte {
	data, err := (&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: encode(o)}}).Marshal()
	must(err)
	return append(binary.BigEndian.AppendUint32(frames, uint32(len(data))), data...)
}

func bookmark(resource string, revision uint64) runtime.Object {
	o, err := scheme.Scheme.New(kinds[resource])
	must(err)
	o.GetObjectKind().SetGroupVersionKind(kinds[resource])
	o.(object).SetResourceVersion(strconv.FormatUint(revision, 10))
	return o
}

func (c *Cluster) serveWatch(w http.ResponseWriter, call call) error {
	wanted, err := call.selection()
	if err != nil {
		return err
	}
	query := call.URL.Query()
	timeout := defaultTimeout
	position, _ := strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	if seconds, _ := strconv.Atoi(query.Get("timeoutSeconds")); seconds > 0 {
		timeout = time.Duration(seconds) * time.Second
	}
	end := time.Now().Add(timeout)
	nextBookmark := func() <-chan time.Time {
		if rest := time.Until(end) - bookmarkLead; rest > 0 && query.Get("allowWatchBookmarks") == "true" {
			return time.After(min(rest, bookmarkInterval))
		}
		return nil
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	flusher := http.NewResponseController(w)

	var frames []byte
	c.Lock()
	h := c.history(call.resource)
	if position == 0 {
		for _, o := range c.list(wanted) {
			frames = frame(frames, watch.Added, o)
		}
		position = c.revision
	}
	breaks := h.breaks
	expired := position < h.compacted
	c.Unlock()
	if expired { // as from the real server, this comes in the stream, after a 200
		_, _ = w.Write(frame(nil, watch.Error, statusOf(apierrors.NewResourceExpired("too old resource version"))))
		return nil
	}

	for timedOut, bookmarkDue, marking := time.After(timeout), nextBookmark(), false; ; frames = frames[:0] {
		c.Lock()
		changes := h.changes[:h.delivered]
		wake := h.wake
		broken := h.breaks != breaks
		for _, change := range changes[sort.Search(len(changes), func(i int) bool { return changes[i].revision > position }):] {
			if kind, seen := wanted.event(change); seen {
				frames = frame(frames, kind, change.after)
			}
			position = change.revision
		}
		if marking && h.lagging == 0 {
			position = c.revision
		}
		c.Unlock()
		if marking {
			frames = frame(frames, watch.Bookmark, bookmark(call.resource, position))
			marking = false
		}
		if broken {
			return nil
		}
		if len(frames) > 0 {
			_, _ = w.Write(frames) // a client that has gone ends the context
		}
		_ = flusher.Flush()
		select {
		case <-wake:
		case <-bookmarkDue:
			marking = true
			bookmarkDue = nextBookmark()
		case <-timedOut:
			return nil
		case <-call.Context().Done():
			return nil
		}
	}
}

// LagWatches keeps a resource's changes from its watches for a while. Lists show them at once.
func (c *Cluster) LagWatches(resource string, lag time.Duration) {
	defer c.Locked()()
	h := c.history(resource)
	h.lagging++
	time.AfterFunc(lag, func() {
		defer c.Locked()()
		h.lagging--
		h.notify()
	})
}

// ExpireWatches ends every watch, and forgets the changes so far, as a restart of the API server does.
func (c *Cluster) ExpireWatches() {
	defer c.Locked()()
	for _, h := range c.histories {
		h.compacted = c.revision
		h.changes = nil
		h.delivered = 0
		h.breaks++
		h.notify()
	}
}
