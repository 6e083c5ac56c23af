// Package kubeapi holds what every part of the adapter needs to talk to an API server.
package kubeapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// FieldManager is how the API server remembers which changes were allclear's.
	FieldManager = "allclear"
	// ContactTimeout bounds small reads, so that a server that is not there is reported within seconds.
	ContactTimeout = 5 * time.Second
	RequestTimeout = 40 * time.Second // past the 30 s that a webhook may take, so that the server can name it
)

// Explain says that the server could not be reached, without the request's long URL.
func Explain(err error) error {
	if failure := (*url.Error)(nil); errors.As(err, &failure) {
		address, _ := url.Parse(failure.URL)
		if address == nil {
			address = &url.URL{}
		}
		return fmt.Errorf("cannot reach the Kubernetes API server at %s: %w", address.Host, failure.Err)
	}
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the Kubernetes API server refused the credentials: %w", err)
	}
	return err
}

// Revision reads a resource version. Those of one resource type are ordered integers.
func Revision(resourceVersion string) uint64 {
	rev, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return rev
}

// Seconds converts a count of the API's, without overflow.
func Seconds(n int64) time.Duration { return time.Duration(min(n, 1<<32)) * time.Second }

// SetBy reports whether the API server credits a manager with a field, such as spec.unschedulable.
func SetBy(meta *metav1.ObjectMeta, manager, section, field string) bool {
	for _, entry := range meta.ManagedFields {
		if entry.Manager != manager || entry.FieldsV1 == nil {
			continue
		}
		var fields map[string]map[string]json.RawMessage
		if raw, err := entry.FieldsV1.MarshalJSON(); err != nil || json.Unmarshal(raw, &fields) != nil {
			continue
		}
		if _, set := fields["f:"+section]["f:"+field]; set {
			return true
		}
	}
	return false
}
