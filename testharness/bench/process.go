package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// The addresses are free, because the benchmark has a network namespace to itself.
const (
	natsURL  = "nats://127.0.0.1:4222"
	readyURL = "http://127.0.0.1:8080/readyz"
)

func built(name string) string   { return filepath.Join(os.Getenv("RIG_BIN"), name) }
func scratch(name string) string { return filepath.Join(os.Getenv("RIG_DIR"), name) }

// timed runs a command that must succeed, and returns its output and how long it took.
func timed(ctx context.Context, program string, args ...string) ([]byte, time.Duration, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return nil, 0, fmt.Errorf("%s %v: %w: %s", filepath.Base(program), args, err, stderr.Bytes()[max(0, stderr.Len()-1000):])
	}
	return stdout.Bytes(), time.Since(began), nil
}

// await polls until the condition holds.
func await(ctx context.Context, what string, holds func() bool) error {
	for !holds() {
		if ctx.Err() != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, context.Cause(ctx))
		}
		time.Sleep(2 * time.Millisecond)
	}
	return nil
}

// service is a running allclear serve.
type service struct {
	cmd     *exec.Cmd
	startUp time.Duration
	*listener
}

// startService returns once the service says that it is ready.
func startService(ctx context.Context, folder, kubeconfig string, flags ...string) (*service, error) {
	args := append([]string{"serve", "--log-level", "error", "--data-dir", scratch(folder), "--kubeconfig", kubeconfig}, flags...)
	s := &service{cmd: exec.CommandContext(ctx, built("allclear"), args...)}
	s.cmd.Stderr = os.Stderr
	began := time.Now()
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	err := await(ctx, "serve to be ready", ready)
	s.startUp = time.Since(began)
	if err == nil {
		s.listener, err = listen()
	}
	if err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

func ready() bool {
	response, err := http.Get(readyURL)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// awaitQuiet returns once the service has stopped using the processor.
func (s *service) awaitQuiet(ctx context.Context) {
	for used := time.Duration(-1); used != cpuTime(s.cmd) && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		used = cpuTime(s.cmd)
	}
}

func (s *service) stop() {
	if s.listener != nil {
		s.conn.Close()
	}
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // it may have ended already
	_ = s.cmd.Wait()
}

// peakMemory returns the most bytes that a running process has had resident.
func peakMemory(cmd *exec.Cmd) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10, err
}

// cpuTime returns what a running process has used, in user and kernel mode. It is zero for one that has ended.
func cpuTime(cmd *exec.Cmd) time.Duration {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid))
	var user, kernel time.Duration
	if fields := strings.Fields(string(stat)); len(stat) > 0 {
		_, _ = fmt.Sscan(fields[13]+" "+fields[14], &user, &kernel) // the kernel's own numbers
	}
	return (user + kernel) * 10 * time.Millisecond
}
