package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

const guardNamespace = "guard"

// guardedStandIn adds what a guard needs: its webhook configuration, its pods, and each namespace's own objects.
type guardedStandIn struct {
	*standIn

	hookMu  sync.Mutex
	hooks   []registrationv1.ValidatingWebhookConfiguration
	caller  *http.Client
	records sync.Map // pods, by name
}

// spreadApp gives every pod a ready replica on another node, so that none has to be replaced first.
func spreadApp(p int) int { return singleApps + p%spreadApps }

func decode(r *http.Request, into runtime.Object) {
	body, _ := io.ReadAll(r.Body) // the client is allclear's, so a fault shows as a guard that never gets ready
	_, _, _ = scheme.Codecs.UniversalDeserializer().Decode(body, nil, into)
}

func (s *guardedStandIn) routes() *http.ServeMux {
	routes := s.standIn.routes()
	s.hookRoutes(routes)
	s.recordRoutes(routes)
	s.namespaceRoutes(routes)
	return routes
}

func (s *guardedStandIn) hookRoutes(routes *http.ServeMux) {
	const version, hooks = "admissionregistration.k8s.io/v1", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
	routes.Handle("GET "+hooks, s.collection("hooks", func(w http.ResponseWriter, _ *http.Request, _ string) {
		s.hookMu.Lock()
		defer s.hookMu.Unlock()
		reply(w, version, "ValidatingWebhookConfigurationList",
			&registrationv1.ValidatingWebhookConfigurationList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: s.hooks})
	}))
	store := func(w http.ResponseWriter, r *http.Request) {
		var hook registrationv1.ValidatingWebhookConfiguration
		decode(r, &hook)
		hook.UID = "hook"
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM(hook.Webhooks[0].ClientConfig.CABundle)
		s.hookMu.Lock()
		defer s.hookMu.Unlock()
		s.hooks = []registrationv1.ValidatingWebhookConfiguration{hook}
		s.caller = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: true}}
		reply(w, version, "ValidatingWebhookConfiguration", &hook)
	}
	routes.HandleFunc("POST "+hooks, store)
	routes.HandleFunc("PUT "+hooks+"/{name}", store)
	routes.HandleFunc("POST /api/v1/namespaces/"+guardNamespace+"/pods/{name}/eviction", func(w http.ResponseWriter, r *http.Request) {
		_, _ = s.ask(guardNamespace, r.PathValue("name")) // the guard's probe, which it repeats
		reply(w, "v1", "Status", &metav1.Status{Status: metav1.StatusSuccess})
	})
}

// ask calls the webhook as an API server does.
func (s *guardedStandIn) ask(namespace, name string) (allowed bool, _ error) {
	s.hookMu.Lock()
	caller := s.caller
	address := *s.hooks[0].Webhooks[0].ClientConfig.URL
	s.hookMu.Unlock()
	body := fmt.Appendf(nil, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","namespace":%q,"name":%q,
		"subResource":"eviction","userInfo":{"username":"bench"},"object":{"apiVersion":"policy/v1","kind":"Eviction"}}}`, namespace, name)
	response, err := caller.Post(address, runtime.ContentTypeJSON, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&review); err != nil {
		return false, err
	}
	return review.Response.Allowed, nil
}

// recordRoutes shows the guard's pods on the watch, and in no list.
func (s *guardedStandIn) recordRoutes(routes *http.ServeMux) {
	const pods = "/api/v1/namespaces/" + guardNamespace + "/pods"
	change := func(w http.ResponseWriter, name string, edit func(*corev1.Pod)) {
		stored, _ := s.records.Load(name)
		pod := stored.(*corev1.Pod)
		s.mu.Lock()
		defer s.mu.Unlock()
		edit(pod)
		s.rev++
		pod.ResourceVersion = strconv.FormatUint(s.rev, 10)
		s.publish("pods", index(name), watchFrame(watch.Modified, "Pod", pod))
		reply(w, "v1", "Pod", pod)
	}
	routes.HandleFunc("POST "+pods, func(w http.ResponseWriter, r *http.Request) {
		var pod corev1.Pod
		decode(r, &pod)
		pod.Namespace = guardNamespace
		pod.UID = types.UID(pod.Name)
		s.records.LoadOrStore(pod.Name, &pod)
		change(w, pod.Name, func(*corev1.Pod) {})
	})
	routes.HandleFunc("PATCH "+pods+"/{name}/status", func(w http.ResponseWriter, r *http.Request) {
		change(w, r.PathValue("name"), func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	})
	routes.HandleFunc("POST "+pods+"/{name}/binding", func(w http.ResponseWriter, r *http.Request) {
		change(w, r.PathValue("name"), func(pod *corev1.Pod) { pod.Spec.NodeName = nodeName(index(pod.Name)) })
	})
}

func (s *guardedStandIn) namespaceRoutes(routes *http.ServeMux) {
	listed := metav1.ListMeta{ResourceVersion: "1"}
	none := func(group, resource, apiVersion, kind string, list message) {
		routes.Handle("GET "+group+"/namespaces/{namespace}/"+resource,
			s.collection(resource, func(w http.ResponseWriter, _ *http.Request, _ string) { reply(w, apiVersion, kind, list) }))
	}
	none("/apis/policy/v1", "poddisruptionbudgets", "policy/v1", "PodDisruptionBudgetList", &policyv1.PodDisruptionBudgetList{ListMeta: listed})
	none("/api/v1", "services", "v1", "ServiceList", &corev1.ServiceList{})
	none("/api/v1", "resourcequotas", "v1", "ResourceQuotaList", &corev1.ResourceQuotaList{})
	none("/apis/networking.k8s.io/v1", "networkpolicies", "networking.k8s.io/v1", "NetworkPolicyList", &networkingv1.NetworkPolicyList{})
	routes.Handle("GET /api/v1/namespaces/{namespace}/pods", s.collection("pods", s.listNamespace))
	owners := func(r *http.Request) (appsv1.Deployment, appsv1.ReplicaSet) {
		name, _, _ := strings.Cut(r.PathValue("name"), "-")
		app, _ := strconv.Atoi(strings.TrimPrefix(name, "app")) // the name is one that a pod gave
		return ownersOf(app, checkedPods/spreadApps, s.template)
	}
	routes.HandleFunc("GET /apis/apps/v1/namespaces/{namespace}/deployments/{name}", func(w http.ResponseWriter, r *http.Request) {
		deployment, _ := owners(r)
		reply(w, "apps/v1", "Deployment", &deployment)
	})
	routes.HandleFunc("GET /apis/apps/v1/namespaces/{namespace}/replicasets/{name}", func(w http.ResponseWriter, r *http.Request) {
		_, set := owners(r)
		reply(w, "apps/v1", "ReplicaSet", &set)
	})
}

func (s *guardedStandIn) listNamespace(w http.ResponseWriter, r *http.Request, name string) {
	s.mu.Lock()
	list := corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.FormatUint(s.rev, 10)}}
	for p := index(r.PathValue("namespace")); p < len(s.pods) && r.PathValue("namespace") != guardNamespace; p += appNamespaces {
		if s.pods[p].stage != podGone && (name == "" || index(name) == p) {
			list.Items = append(list.Items, *s.pod(p, s.pods[p]))
		}
	}
	s.mu.Unlock()
	reply(w, "v1", "PodList", &list)
}
