package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// front is an API server's address that counts every request.
type front struct {
	kubeconfig string
	requests   atomic.Int64
}

// serve answers over HTTP/2 with TLS until the context ends.
func (f *front) serve(ctx context.Context, name string, handler http.Handler) error {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.requests.Add(1)
		handler.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	f.kubeconfig = scratch(name + ".yaml")
	server.StartTLS()
	context.AfterFunc(ctx, server.Close)
	return os.WriteFile(f.kubeconfig, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "bench",
		"clusters": [{"name": "bench", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
		"users": [{"name": "bench", "user": {"token": "bench"}}],
		"contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}]}`, server.URL), 0o600)
}

// count returns how many requests come in the next period.
func (f *front) count(period time.Duration) int64 {
	before := f.requests.Load()
	time.Sleep(period)
	return f.requests.Load() - before
}

// frontRealServer passes one client's requests on to the real API server, whose own counts do not tell clients apart.
func frontRealServer(ctx context.Context, name string) (*front, error) {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	proxy := &httputil.ReverseProxy{FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Header.Del("Authorization")
	}}
	proxy.Transport, err = rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	f := &front{}
	return f, f.serve(ctx, name, proxy)
}
