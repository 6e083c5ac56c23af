package kubemodel

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// This file holds what the guard needs of an API server: its webhook configuration, the calls to that, and its pods.

const (
	// GuardNamespace holds the guard's pods, and nothing else.
	GuardNamespace = "allclear"
	// GuardHost is the name of its Service.
	GuardHost = guardName + "." + GuardNamespace + ".svc"

	guardName      = "allclear-guard"
	webhookTimeout = 5 * time.Second
)

// InstallGuard makes the webhook configuration as the chart does, with no path and no certificate.
func (c *Cluster) InstallGuard() {
	defer c.Locked()()
	service := &registrationv1.ServiceReference{Namespace: GuardNamespace, Name: guardName}
	c.create(webhooks, &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: guardName},
		Webhooks:   []registrationv1.ValidatingWebhook{{Name: "guard.allclear.io", ClientConfig: registrationv1.WebhookClientConfig{Service: service}}},
	})
}

func (c *Cluster) webhook() registrationv1.WebhookClientConfig {
	defer c.Locked()()
	return get[*registrationv1.ValidatingWebhookConfiguration](&c.storage, webhooks, "", guardName).Webhooks[0].ClientConfig
}

// GuardAuthorities returns the certificates that the API server trusts the guard by, as PEM.
func (c *Cluster) GuardAuthorities() []byte { return c.webhook().CABundle }

func (c *Cluster) updateWebhook(call call, stored object) (runtime.Object, error) {
	updated := &registrationv1.ValidatingWebhookConfiguration{}
	if err := call.decode(updated); err != nil {
		return nil, err
	}
	if updated.ResourceVersion != stored.GetResourceVersion() {
		return nil, apierrors.NewConflict(call.groupResource(), call.name, errors.New("the object has been modified"))
	}
	c.commit(webhooks, updated, false)
	return updated, nil
}

// AskGuard is the API server's call before a user evicts a pod. It returns the text of a refusal.
func (c *Cluster) AskGuard(ctx context.Context, via http.RoundTripper, user string, pod Record) (refusal string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
	defer cancel()
	eviction, err := json.Marshal(policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
	must(err)
	body, err := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		Namespace: pod.Namespace, Name: pod.Name, SubResource: "eviction", Operation: admissionv1.Create,
		UserInfo: authenticationv1.UserInfo{Username: user}, Object: runtime.RawExtension{Raw: eviction},
	}})
	must(err)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+GuardHost+ptr.Deref(c.webhook().Service.Path, ""), bytes.NewReader(body))
	must(err)
	response, err := via.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&review); err != nil {
		return "", fmt.Errorf("%s: %w", response.Status, err)
	}
	if review.Response.Allowed {
		return "", nil
	}
	return review.Response.Result.Message, nil
}

func (c *Cluster) guardRecords() (records []*corev1.Pod) {
	for _, name := range c.guardPods {
		records = append(records, get[*corev1.Pod](&c.storage, Pods, GuardNamespace, name))
	}
	return records
}

func (c *Cluster) createGuardPod(call call) (runtime.Object, error) {
	pod := &corev1.Pod{}
	if err := call.decode(pod); err != nil {
		return nil, err
	}
	if slices.Contains(c.guardPods, pod.Name) {
		return nil, apierrors.NewAlreadyExists(call.groupResource(), pod.Name)
	}
	pod.Namespace = GuardNamespace
	pod.UID = types.UID(fmt.Sprint("guard-uid-", c.revision))
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	c.guardPods = append(c.guardPods, pod.Name)
	c.create(Pods, pod)
	return pod, nil
}

func (c *Cluster) changeGuardPod(call call, stored *corev1.Pod) (runtime.Object, error) {
	switch {
	case call.verb() == "patch":
		return c.servePatch(call, stored)
	case call.verb() == "delete":
		return succeeded(), c.deleteGuardPod(call, stored)
	case call.subresource == "binding":
		return succeeded(), c.bind(call, stored)
	}
	return nil, apierrors.NewMethodNotSupported(call.groupResource(), call.Method)
}

func succeeded() *metav1.Status {
	return &metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess}
}

func (c *Cluster) bind(call call, stored *corev1.Pod) error {
	var binding corev1.Binding
	if err := call.decode(&binding); err != nil {
		return err
	}
	if stored.Spec.NodeName != "" || binding.UID != stored.UID {
		return apierrors.NewConflict(call.groupResource(), call.name, errors.New("the pod is bound already, or is another"))
	}
	update(&c.storage, Pods, stored, func(pod *corev1.Pod) { pod.Spec.NodeName = binding.Target.Name })
	return nil
}

func (c *Cluster) deleteGuardPod(call call, stored *corev1.Pod) error {
	var options metav1.DeleteOptions
	if err := call.decode(&options); err != nil {
		return err
	}
	if wanted := options.Preconditions; wanted != nil && ptr.Deref(wanted.UID, stored.UID) != stored.UID {
		return apierrors.NewConflict(call.groupResource(), call.name, errors.New("the UID in the precondition does not match"))
	}
	c.removeGuardPod(stored)
	if c.GuardPodDeleted != nil {
		c.GuardPodDeleted(recordOf(stored))
	}
	return nil
}

// removeGuardPod needs no kubelet, since such a pod has no grace period.
func (c *Cluster) removeGuardPod(pod *corev1.Pod) {
	c.guardPods = slices.DeleteFunc(c.guardPods, func(name string) bool { return name == pod.Name })
	c.remove(Pods, pod)
}

// syncGuardPods starts those that are bound and have not finished.
func (c *Cluster) syncGuardPods() {
	for _, pod := range c.guardRecords() {
		m := c.Machines[pod.Spec.NodeName]
		if m != nil && m.Responsive() && pod.Status.Phase == corev1.PodPending {
			update(&c.storage, Pods, pod, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodRunning })
		}
	}
}

// GuardPods returns the guard's pods, on any node or none.
func (c *Cluster) GuardPods() (records []Record) {
	defer c.Locked()()
	for _, pod := range c.guardRecords() {
		records = append(records, recordOf(pod))
	}
	return records
}
