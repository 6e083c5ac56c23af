package ceiling

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

type refusing struct{ contentType, retryAfter string }

func (r refusing) RoundTrip(*http.Request) (*http.Response, error) {
	header := http.Header{"Content-Type": {r.contentType}, "Retry-After": {r.retryAfter}}
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: header, Body: http.NoBody}, nil
}

func TestRetryAfterHoldsBackEveryRequest(t *testing.T) {
	for refusal, want := range map[refusing]time.Duration{
		{"text/plain; charset=utf-8", "7"}: 7 * time.Second,
		{"text/plain", "soon"}:             time.Second,
		{"text/plain", "86400"}:            time.Minute,
		{"application/json", "10"}:         0, // a spent budget
	} {
		synctest.Test(t, func(t *testing.T) {
			transport, began := New().Wrap(refusal), time.Now()
			for _, path := range []string{"/one", "/another"} {
				if _, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, path, nil)); err != nil {
					t.Fatal(err)
				}
			}
			if waited := time.Since(began); waited != want {
				t.Errorf("%v: the next request waited %s, and not %s", refusal, waited, want)
			}
		})
	}
}
