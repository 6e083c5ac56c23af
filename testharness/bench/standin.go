package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sort"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const standInIdentity = "stand-in"

// standIn serves a model over the Kubernetes API's protocol, in protobuf.
type standIn struct {
	*model
	front
	podWatches, openPodWatches atomic.Int64
	// drained counts the nodes that waves have taken.
	drained int
}

// startStandIn serves until the context ends.
func startStandIn(ctx context.Context, nodes, podsPerNode int) (*standIn, error) {
	m, err := newModel(nodes, podsPerNode)
	if err != nil {
		return nil, err
	}
	s := &standIn{model: m}
	return s, s.serve(ctx, fmt.Sprintf("stand-in-%d-%d", nodes, podsPerNode), s.routes())
}

// index reads the number that ends a name.
func index(name string) int {
	n, _ := strconv.Atoi(name[strings.LastIndex(name, "-")+1:]) // clients only use the names that they were given
	return n
}

func (s *standIn) routes() *http.ServeMux {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	routes.HandleFunc("GET /api/v1/namespaces/kube-system", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, "v1", "Namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{UID: standInIdentity}})
	})
	routes.HandleFunc("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, "authorization.k8s.io/v1", "SelfSubjectAccessReview",
			&authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}})
	})
	routes.Handle("GET /api/v1/nodes", s.collection("nodes", s.listNodes))
	routes.Handle("GET /api/v1/pods", s.collection("pods", s.listPods))
	routes.Handle("GET /apis/policy/v1/namespaces/default/poddisruptionbudgets", s.collection("budgets", func(w http.ResponseWriter, _ *http.Request, _ string) {
		reply(w, "policy/v1", "PodDisruptionBudgetList", &policyv1.PodDisruptionBudgetList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}})
	}))
	routes.Handle("GET /apis/storage.k8s.io/v1/volumeattachments", s.collection("attachments", func(w http.ResponseWriter, _ *http.Request, _ string) {
		reply(w, "storage.k8s.io/v1", "VolumeAttachmentList", &storagev1.VolumeAttachmentList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}})
	}))
	routes.HandleFunc("/api/v1/nodes/{name}", func(w http.ResponseWriter, r *http.Request) {
		n := index(r.PathValue("name"))
		if r.Method == http.MethodPatch { // a drain's only patch
			s.cordon(n)
		}
		reply(w, "v1", "Node", s.node(n).object(n))
	})
	running := func(w http.ResponseWriter, r *http.Request) {
		writeRunningPods(w, s.running(index(r.PathValue("name"))))
	}
	routes.HandleFunc("GET /api/v1/nodes/{name}/proxy/runningpods", running)
	routes.HandleFunc("GET /api/v1/nodes/{name}/proxy/runningpods/", running)
	routes.HandleFunc("GET /api/v1/nodes/{name}/proxy/metrics", func(w http.ResponseWriter, r *http.Request) { writeMetrics(w, r.PathValue("name")) })
	// A pod stops at once, so that no fixed delay hides how a drain's cost grows.
	routes.HandleFunc("POST /api/v1/namespaces/default/pods/{name}/eviction", func(w http.ResponseWriter, r *http.Request) {
		s.advance(index(r.PathValue("name")), podGone)
		reply(w, "v1", "Status", &metav1.Status{Status: metav1.StatusSuccess})
	})
	return routes
}

// collection serves lists and watches, whose only selector is a node's name.
func (s *standIn) collection(resource string, list func(w http.ResponseWriter, r *http.Request, node string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		_, node, _ := strings.Cut(query.Get("fieldSelector"), "=")
		switch {
		case query.Has("sendInitialEvents"):
			http.Error(w, "list, then watch", http.StatusBadRequest)
		case query.Has("watch"):
			s.watch(w, r, topic{resource, node})
		default:
			list(w, r, node)
		}
	}
}

// page returns the indexes that a list's page covers, of those on a node or with "" on all. It needs the lock held.
func (s *standIn) page(r *http.Request, node string, perNode int) (from, to int, meta metav1.ListMeta) {
	from = 0
	to = len(s.nodes) * perNode
	if node != "" {
		from = index(node) * perNode
		to = (index(node) + 1) * perNode
	}
	meta.ResourceVersion = strconv.FormatUint(s.rev, 10)
	if token := r.URL.Query().Get("continue"); token != "" {
		meta.ResourceVersion, _, _ = strings.Cut(token, "-")
		from = index(token)
	}
	if limit, _ := strconv.Atoi(r.URL.Query().Get("limit")); limit > 0 && from+limit < to {
		to = from + limit
		meta.Continue = fmt.Sprintf("%s-%d", meta.ResourceVersion, from+limit)
	}
	return from, to, meta
}

func (s *standIn) listNodes(w http.ResponseWriter, r *http.Request, node string) {
	s.mu.Lock()
	from, to, meta := s.page(r, node, 1)
	list := corev1.NodeList{ListMeta: meta}
	for n := from; n < to; n++ {
		record := s.nodes[n].object(n)
		record.Status.Allocatable = s.room
		list.Items = append(list.Items, *record)
	}
	s.mu.Unlock()
	reply(w, "v1", "NodeList", &list)
}

func (s *standIn) listPods(w http.ResponseWriter, r *http.Request, node string) {
	s.mu.Lock()
	from, to, meta := s.page(r, node, s.podsPerNode)
	list := corev1.PodList{ListMeta: meta}
	for p := from; p < to; p++ {
		if s.pods[p].stage != podGone {
			list.Items = append(list.Items, *s.pod(p, s.pods[p]))
		}
	}
	s.mu.Unlock()
	reply(w, "v1", "PodList", &list)
}

func (s *standIn) watch(w http.ResponseWriter, r *http.Request, t topic) {
	after, _ := strconv.ParseUint(r.URL.Query().Get("resourceVersion"), 10, 64) // without one, from the start
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	timedOut := time.After(cmp.Or(time.Duration(seconds)*time.Second, time.Hour))
	if t.resource == "pods" {
		s.podWatches.Add(1)
		s.openPodWatches.Add(1)
		defer s.openPodWatches.Add(-1)
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	for {
		s.mu.Lock()
		h := *s.history(t)
		s.mu.Unlock()
		for _, c := range h.changes[sort.Search(len(h.changes), func(i int) bool { return h.changes[i].rev > after }):] {
			if _, err := w.Write(c.frame); err != nil {
				return
			}
			after = c.rev
		}
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-h.grown:
		case <-timedOut:
			return
		case <-r.Context().Done():
			return
		}
	}
}
