//go:build realcluster

package realcluster

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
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
	commandLine, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", id))
	must(t, err)
	must(t, syscall.Kill(id, syscall.SIGKILL))
	return func() {
		args := strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")
		cmd := exec.Command(args[0], args[1:]...)
		must(t, cmd.Start()) // It ends with the namespace.
		must(t, os.WriteFile(rigPath(program+".pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o644))
	}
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
