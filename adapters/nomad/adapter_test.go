package nomad

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/nomad/api"
)

type emptyAnswers struct{}

func (emptyAnswers) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, ContentLength: 2, Body: io.NopCloser(strings.NewReader("{}"))}, nil
}

func TestAWaitUnderTheCeilingIsNoSilenceOfANode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		adapter, err := New(&api.Config{Address: "http://nomad.example.test", HttpClient: &http.Client{Transport: emptyAnswers{}}})
		if err != nil {
			t.Fatal(err)
		}
		adapter.LimitRequests(1)
		began := time.Now()
		answers := make(chan error)
		for range 20 {
			go func() { answers <- adapter.ping(t.Context(), "n") }()
		}
		for range 20 {
			if err := <-answers; err != nil {
				t.Fatal(err)
			}
		}
		if took := time.Since(began); took < 18*time.Second {
			t.Fatalf("20 requests took %s", took)
		}
	})
}
