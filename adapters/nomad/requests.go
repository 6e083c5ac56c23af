package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// query reads from the leader, which is Nomad's default.
func query(ctx context.Context, namespace string) *api.QueryOptions {
	return (&api.QueryOptions{Namespace: namespace}).WithContext(ctx)
}

func write(ctx context.Context, namespace string) *api.WriteOptions {
	return (&api.WriteOptions{Namespace: namespace}).WithContext(ctx)
}

// statusOf returns the HTTP status of a refusal, and zero for any other error.
func statusOf(err error) int {
	if refusal, is := errors.AsType[api.UnexpectedResponseError](err); is {
		return refusal.StatusCode()
	}
	return 0
}

func notFound(err error) bool { return statusOf(err) == http.StatusNotFound }

func forbidden(err error) bool { return statusOf(err) == http.StatusForbidden }

// says is for the errors that Nomad tells apart only by their text.
func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// explain puts the cause first, and leaves out the request's URL.
func (a *Adapter) explain(err error) error {
	if failure, is := errors.AsType[*url.Error](err); is {
		address, _ := url.Parse(a.client.Address())
		return fmt.Errorf("cannot reach Nomad at %s: %w", cmp.Or(address, &url.URL{}).Redacted(), failure.Err)
	}
	if forbidden(err) || says(err, "ACL token") {
		return fmt.Errorf("the Nomad token was refused, or lacks a right: %w", err)
	}
	return err
}

// value reads one of the API's optional fields.
func value[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
