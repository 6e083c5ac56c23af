//go:build realcluster

package realcluster

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// programID returns the process id of one of this cluster's programs, such as kubelet-1.
func programID(t *testing.T, name string) int {
	t.Helper()
	text, err := os.ReadFile(rigPath(name + ".pid"))
	must(t, err)
	id, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	return id
}

func freeze(t *testing.T, program string) {
	t.Helper()
	must(t, syscall.Kill(programID(t, program), syscall.SIGSTOP))
}

func thaw(t *testing.T, program string) {
	t.Helper()
	must(t, syscall.Kill(programID(t, program), syscall.SIGCONT))
}

// crash kills one of this cluster's programs, and returns a function that starts it again.
func crash(t *testing.T, program string) (restart func()) {
	t.Helper()
	id := programID(t, program)
	args := procList(t, id, "cmdline")
	environment := procList(t, id, "environ")
	must(t, syscall.Kill(id, syscall.SIGKILL))
	return func() {
		await(t, program+" to give up its ports", func() bool { return syscall.Kill(id, 0) != nil })
		log, err := os.OpenFile(rigPath(program+".log"), os.O_WRONLY|os.O_APPEND, 0)
		must(t, err)
		defer log.Close()
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env = environment
		cmd.Stdout, cmd.Stderr = log, log
		must(t, cmd.Start())           // It ends with the namespace.
		go func() { _ = cmd.Wait() }() // so that it is gone after another crash
		must(t, os.WriteFile(rigPath(program+".pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o644))
	}
}

// procList reads one of a process's files whose entries end in a zero byte.
func procList(t *testing.T, id int, file string) []string {
	t.Helper()
	entries, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", id, file))
	must(t, err)
	return strings.Split(strings.TrimSuffix(string(entries), "\x00"), "\x00")
}

// relay forwards TCP connections, so that a test can cut off one client while the cluster carries on.
type relay struct {
	address string

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func newRelay(t *testing.T, upstream string) *relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &relay{address: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		r.cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.forward(client, upstream)
		}
	}()
	return r
}

func (r *relay) forward(client net.Conn, upstream string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		client.Close()
		return
	}
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		client.Close()
		return
	}
	r.conns = append(r.conns, client, server)
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Either way the connection is over.
		to.Close()
	}
	go pipe(client, server)
	go pipe(server, client)
}

// cut drops every connection, and new ones until mend.
func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = true
	for _, conn := range r.conns {
		conn.Close()
	}
	r.conns = nil
}

func (r *relay) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = false
}

// through returns the KUBECONFIG variable of a proxy to the API server, which the test can make meddle.
func (k cluster) through(t *testing.T, meddle func(*httputil.ReverseProxy)) string {
	t.Helper()
	proxy := &httputil.ReverseProxy{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}, FlushInterval: -1,
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: "127.0.0.1"}) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	meddle(proxy)
	server := httptest.NewTLSServer(proxy)
	t.Cleanup(server.CloseClientConnections)
	return k.kubeconfig(t, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { cluster.Server = server.URL })
}

// onRequest has a proxy call back before it passes each request on.
func onRequest(proxy *httputil.ReverseProxy, see func(*http.Request)) {
	rewrite := proxy.Rewrite
	proxy.Rewrite = func(r *httputil.ProxyRequest) { rewrite(r); see(r.Out) }
}
