package model

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Transport calls a handler without a socket, which would keep simulated time from passing.
type Transport struct{ Handler http.Handler }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		defer request.Body.Close()
	}
	w := &responseWriter{header: http.Header{}, status: http.StatusOK}
	if !IsStream(request) {
		var body bytes.Buffer
		w.body = &body
		t.Handler.ServeHTTP(w, request)
		if err := request.Context().Err(); err != nil {
			return nil, err
		}
		return w.response(request, io.NopCloser(&body)), nil
	}

	ctx, cancel := context.WithCancel(request.Context())
	reader, writer := io.Pipe()
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	w.body = writer
	w.begun = make(chan struct{})
	go func() {
		defer cancel()
		t.Handler.ServeHTTP(w, request.WithContext(ctx))
		w.Flush()
		stop()
		writer.CloseWithError(ctx.Err())
	}()
	<-w.begun
	return w.response(request, streamBody{reader, cancel}), nil
}

// IsStream reports whether the request is for a Kubernetes watch or Nomad's events.
func IsStream(request *http.Request) bool {
	return strings.Contains(request.URL.RawQuery, "watch=true") || request.URL.Path == "/v1/event/stream"
}

type streamBody struct {
	*io.PipeReader
	cancel context.CancelFunc
}

func (b streamBody) Close() error {
	b.cancel()
	return b.PipeReader.Close()
}

type responseWriter struct {
	header http.Header
	status int
	body   io.Writer
	// begun closes once a stream's header is final.
	begun chan struct{}
	once  sync.Once
}

func (w *responseWriter) Header() http.Header    { return w.header }
func (w *responseWriter) WriteHeader(status int) { w.status = status }

func (w *responseWriter) Write(data []byte) (int, error) {
	w.Flush()
	return w.body.Write(data)
}

func (w *responseWriter) Flush() {
	if w.begun != nil {
		w.once.Do(func() { close(w.begun) })
	}
}

func (w *responseWriter) response(request *http.Request, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: w.status, Status: http.StatusText(w.status), Header: w.header, Body: body, ContentLength: -1, Request: request}
}

// Sleep waits, and reports whether the context outlasted that.
func Sleep(ctx context.Context, pause time.Duration) bool {
	if pause > 0 {
		timer := time.NewTimer(pause)
		defer timer.Stop()
		select {
		case <-ctx.Done():
		case <-timer.C:
		}
	}
	return ctx.Err() == nil
}
