package guard

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/rs/zerolog"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// This file keeps the webhook configuration, through which replicas share a secret and each makes its certificate trusted.

const (
	webhookName = "guard.allclear.io"
	// secretPrefix begins the last part of the webhook's path.
	secretPrefix = "evictions-"
)

type configuration = registrationv1.ValidatingWebhookConfiguration

var errNotRegistered = errors.New("the ValidatingWebhookConfiguration " + pods.GuardName +
	" does not exist, so nothing is guarded: the chart makes it, and so does a start with --guard-url")

// hook is what the guard needs of its configuration.
type hook struct {
	uid    types.UID
	secret string
}

// register makes the configuration for a guard outside the cluster. It does so only at the start, so that to delete it switches the guard off.
func (g *Guard) register(ctx context.Context) error {
	if g.URL == "" {
		return nil
	}
	client := g.cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	isRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultRetry, isRace, func() error {
		found, _, _, err := watching.GetOne(ctx, g.configurations())
		if err != nil {
			return err
		}
		if found == nil {
			made := &configuration{ObjectMeta: metav1.ObjectMeta{Name: pods.GuardName}, Webhooks: webhookAt(g.URL, registrationv1.WebhookClientConfig{})}
			_, err = client.Create(ctx, made, metav1.CreateOptions{})
			return err
		}
		var earlier registrationv1.WebhookClientConfig
		if len(found.Webhooks) > 0 {
			earlier = found.Webhooks[0].ClientConfig
		}
		if earlier.Service != nil {
			return fmt.Errorf("this cluster already has a guard, the Service %s/%s", earlier.Service.Namespace, earlier.Service.Name)
		}
		found.Webhooks = webhookAt(g.URL, earlier)
		_, err = client.Update(ctx, found, metav1.UpdateOptions{})
		return err
	})
}

// webhookAt keeps the secret and the certificates of an earlier configuration, which other replicas may be using.
func webhookAt(address string, earlier registrationv1.WebhookClientConfig) []registrationv1.ValidatingWebhook {
	address = strings.TrimRight(address, "/") + "/" + secretOf(earlier)
	return []registrationv1.ValidatingWebhook{{
		Name:         webhookName,
		ClientConfig: registrationv1.WebhookClientConfig{URL: &address, CABundle: earlier.CABundle},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
		}},
		FailurePolicy:           new(registrationv1.Ignore),
		SideEffects:             new(registrationv1.SideEffectClassNoneOnDryRun),
		TimeoutSeconds:          new(int32(callTimeout / time.Second)),
		AdmissionReviewVersions: []string{"v1"},
	}}
}

func (g *Guard) configurations() watching.Lister[*configuration] {
	return watching.ListerOf[*configuration](g.cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations(), watching.Scope{Name: pods.GuardName})
}

// pathOf returns the field that ends in the webhook's path, which is nil if it has none.
func pathOf(client *registrationv1.WebhookClientConfig) **string {
	if client.Service != nil {
		return &client.Service.Path
	}
	return &client.URL
}

func secretOf(client registrationv1.WebhookClientConfig) string {
	if at := *pathOf(&client); at != nil && strings.HasPrefix(path.Base(*at), secretPrefix) {
		return path.Base(*at)
	}
	return ""
}

func addSecret(client *registrationv1.WebhookClientConfig) {
	var before string
	if at := *pathOf(client); at != nil {
		before = strings.TrimRight(*at, "/")
	}
	*pathOf(client) = new(before + "/" + secretPrefix + strings.ToLower(rand.Text()))
}

// hostOf returns the name that the API server expects on the certificate.
func hostOf(client registrationv1.WebhookClientConfig) string {
	if client.Service != nil {
		return client.Service.Name + "." + client.Service.Namespace + ".svc"
	}
	address, _ := url.Parse(*client.URL) // the API server has validated it
	return address.Hostname()
}

// keepTrusted mends the configuration whenever it changes, and renews the certificate, until the context ends.
func (g *Guard) keepTrusted(ctx context.Context) error {
	changed := pace.NewSignal()
	go watching.FollowOne(ctx, g.configurations(), func(error) {}, func(*configuration, uint64) { changed.Raise() })
	var own certificates
	for pause := time.Duration(0); changed.Await(ctx, pause); {
		err := g.mend(ctx, &own)
		g.noteHookFault(ctx, err)
		pause = time.Minute
		if err != nil && !errors.Is(err, errNotRegistered) {
			pause = time.Second
		}
	}
	return nil
}

// noteHookFault keeps a working guard ready through an outage of the API server.
func (g *Guard) noteHookFault(ctx context.Context, fault error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	isNews := fault != nil && (g.hookFault == nil || g.hookFault.Error() != fault.Error())
	if isNews && ctx.Err() == nil && !apierrors.IsConflict(fault) {
		zerolog.Ctx(ctx).Warn().Err(kubeapi.Explain(fault)).Msg("cannot keep the guard's webhook")
	}
	if fault == nil || g.hook.Load() == nil {
		g.hookFault = fault
	}
}

func (g *Guard) mend(ctx context.Context, own *certificates) error {
	found, _, _, err := watching.GetOne(ctx, g.configurations())
	if err != nil {
		return err
	}
	if found == nil || found.DeletionTimestamp != nil || len(found.Webhooks) == 0 {
		g.hook.Store(nil)
		return errNotRegistered
	}
	client := &found.Webhooks[0].ClientConfig
	if err := own.renew(hostOf(*client), time.Now()); err != nil {
		return err
	}
	bundle, bundleChanged := own.addTo(client.CABundle, time.Now())
	lacksSecret := secretOf(*client) == ""
	if lacksSecret {
		addSecret(client)
	}
	if lacksSecret || bundleChanged {
		client.CABundle = bundle
		if _, err := g.cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Update(ctx, found, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	g.certificate.Store(own.toServe(time.Now()))
	earlier := g.hook.Swap(&hook{uid: found.UID, secret: secretOf(*client)})
	if earlier == nil || earlier.uid != found.UID { // the guard's pods have a new owner
		for _, name := range g.Posts() {
			g.Roster.changed(name)
		}
	}
	return nil
}

// probe has the API server call a guard outside the cluster, with a dry run for a pod that does not exist. One behind
// a Service gets no call before it is ready.
func (g *Guard) probe(ctx context.Context) error {
	const silenceToWarnOf = 10 * time.Second
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: g.Namespace, Name: pods.GuardName + "-probe"},
		DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
	}
	warned := false
	for failures := 0; g.URL != "" && !g.reached.Load() && pace.Pause(ctx, pace.BackOff(failures, 2*time.Second)); failures++ {
		err := g.cluster.Client.CoreV1().Pods(g.Namespace).EvictV1(ctx, eviction)
		if apierrors.IsForbidden(err) || isMissingNamespace(err) {
			return fmt.Errorf("--guard: trying the webhook in the namespace %s: %w", g.Namespace, err)
		}
		if !warned && time.Since(g.began) > silenceToWarnOf {
			warned = true
			zerolog.Ctx(ctx).Warn().AnErr("attempt", err).Str("url", g.URL).Msg("the API server does not reach the guard, so nothing is guarded")
		}
	}
	return nil
}

func isMissingNamespace(err error) bool {
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && apierrors.IsNotFound(err) && refusal.ErrStatus.Details != nil && refusal.ErrStatus.Details.Kind == "namespaces"
}
