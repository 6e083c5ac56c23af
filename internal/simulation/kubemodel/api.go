package kubemodel

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// call is a request, with its path taken apart.
type call struct {
	*http.Request
	key
	subresource, rest string
}

func parse(request *http.Request) call {
	parts := strings.Split(strings.Trim(request.URL.Path, "/"), "/")
	prefix := 2
	if parts[0] == "apis" {
		prefix = 3
	}
	c := call{Request: request}
	parts = parts[min(prefix, len(parts)):]
	if len(parts) > 2 && parts[0] == namespaces {
		c.namespace = parts[1]
		parts = parts[2:]
	}
	parts = append(parts, "", "", "", "")
	c.resource = parts[0]
	c.name = parts[1]
	c.subresource = parts[2]
	c.rest = parts[3]
	return c
}

func (c call) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: kinds[c.resource].Group, Resource: c.resource}
}

func (c call) selection() (selection, error) {
	query := c.URL.Query()
	byField, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	byLabel, labelErr := labels.Parse(query.Get("labelSelector"))
	if err := cmp.Or(fieldErr, labelErr); err != nil {
		return selection{}, apierrors.NewBadRequest(err.Error())
	}
	for _, term := range byField.Requirements() {
		if !strings.HasPrefix(term.Field, "metadata.name") && (c.resource != Pods || term.Field != "spec.nodeName" && term.Field != "status.phase") {
			return selection{}, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return selection{c.resource, c.namespace, byField, byLabel}, nil
}

func (c call) decode(into runtime.Object) error {
	body, err := io.ReadAll(c.Body)
	if err == nil && len(body) > 0 {
		_, _, err = scheme.Codecs.UniversalDeserializer().Decode(body, nil, into)
	}
	return err
}

// allows goes by rights such as "leases", "nodes/proxy" or "watch volumeattachments".
func (c *Cluster) allows(verb, resource, subresource string) bool {
	right := strings.TrimSuffix(resource+"/"+subresource, "/")
	// The model's kubelets cannot be dialled, so nobody has the right that is only good for that.
	return right != "nodes/pods" && !c.Denied(right) && !c.Denied(verb+" "+right)
}

func (c call) verb() string {
	switch {
	case c.Method == http.MethodPost:
		return "create"
	case model.IsStream(c.Request):
		return "watch"
	case c.Method == http.MethodGet && c.name == "":
		return "list"
	}
	return strings.ToLower(c.Method)
}

// ServeHTTP is the API server. It answers in protobuf.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/version" {
		_, _ = io.WriteString(w, `{"major":"1","minor":"34"}`)
		return
	}
	call := parse(request)
	c.Lock()
	allowed := c.allows(call.verb(), call.resource, call.subresource)
	c.Unlock()

	var answer runtime.Object
	var err error
	switch {
	case !allowed:
		err = apierrors.NewForbidden(call.groupResource(), call.name, errors.New("RBAC denies it"))
	case call.verb() == "watch":
		err = c.serveWatch(w, call)
	case call.subresource == "proxy":
		err = c.serveKubelet(w, call)
	default:
		answer, err = c.serve(call)
	}
	code := http.StatusOK
	if err != nil {
		status := statusOf(err)
		answer = status
		code = int(status.Code)
	}
	if answer != nil {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		w.WriteHeader(code)
		_, _ = w.Write(encode(answer))
	}
}

var statusType = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}

func statusOf(err error) *metav1.Status {
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) {
		refusal = apierrors.NewBadRequest(err.Error())
	}
	refusal.ErrStatus.TypeMeta = statusType
	return &refusal.ErrStatus
}

func (c *Cluster) serve(call call) (runtime.Object, error) {
	defer c.Locked()()
	stored := c.objects[call.key]
	switch verb := call.verb(); {
	case call.resource == "selfsubjectaccessreviews":
		return c.review(call)
	case verb == "list" && !kinds[call.resource].Empty():
		return c.serveList(call)
	case verb == "create" && call.key == key{Pods, GuardNamespace, ""}:
		return c.createGuardPod(call)
	case stored == nil:
		return nil, apierrors.NewNotFound(call.groupResource(), call.name)
	case verb == "get", call.URL.Query().Has("dryRun") && verb == "patch":
		return stored, nil
	case verb == "put" && call.resource == webhooks:
		return c.updateWebhook(call, stored)
	case call.resource == Pods && call.namespace == GuardNamespace:
		return c.changeGuardPod(call, stored.(*corev1.Pod))
	case verb == "patch":
		return c.servePatch(call, stored)
	case call.resource == Pods && (verb == "delete" || call.subresource == "eviction"):
		return succeeded(), c.serveDeletion(call, stored)
	}
	return nil, apierrors.NewMethodNotSupported(call.groupResource(), call.Method)
}

func (c *Cluster) review(call call) (runtime.Object, error) {
	var review authorizationv1.SelfSubjectAccessReview
	if err := call.decode(&review); err != nil {
		return nil, err
	}
	asked := review.Spec.ResourceAttributes
	review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
	review.Status.Allowed = c.allows(asked.Verb, asked.Resource, asked.Subresource)
	return &review, nil
}

// serveList reads consistently, in one page.
func (c *Cluster) serveList(call call) (runtime.Object, error) {
	wanted, err := call.selection()
	if err != nil {
		return nil, err
	}
	kind := kinds[call.resource]
	kind.Kind += "List"
	list, err := scheme.Scheme.New(kind)
	must(err)
	list.GetObjectKind().SetGroupVersionKind(kind)
	list.(metav1.ListInterface).SetResourceVersion(strconv.FormatUint(c.revision, 10))
	return list, meta.SetList(list, c.list(wanted))
}
