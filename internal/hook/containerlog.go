package hook

import (
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// OpenContainerLog opens the stdout of the container's main process. That is what `kubectl logs`
// shows, whereas the kubelet drops a hook's own output.
func OpenContainerLog(proc string) (io.WriteCloser, error) {
	main, err := mainProcess(proc)
	if err != nil {
		return nil, err
	}
	// Opening a pipe that nobody reads would otherwise block.
	file, err := os.OpenFile(filepath.Join(main, "fd", "1"), os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return &lossyLog{file: file}, nil
}

// mainProcess finds the oldest process in this mount namespace. It is PID 1 unless the pod shares
// its PID namespace, or uses the node's.
func mainProcess(proc string) (string, error) {
	own, err := os.Readlink(filepath.Join(proc, "self", "ns", "mnt"))
	if err != nil {
		return "", err
	}
	names, err := visibleEntries(proc)
	if err != nil {
		return "", err
	}
	var main string
	var mainPID int
	oldest := uint64(math.MaxUint64)
	for _, name := range names {
		dir := filepath.Join(proc, name)
		pid, err := strconv.Atoi(name)
		if err != nil || pid == os.Getpid() {
			continue
		}
		if mounts, err := os.Readlink(filepath.Join(dir, "ns", "mnt")); err != nil || mounts != own {
			continue
		}
		started, known := startTicks(dir)
		isOlder := cmp.Or(cmp.Compare(started, oldest), cmp.Compare(pid, mainPID)) < 0
		if known && isOlder {
			main = dir
			mainPID = pid
			oldest = started
		}
	}
	if main == "" {
		return "", errors.New("the container's main process is hidden from this user")
	}
	return main, nil
}

func startTicks(process string) (uint64, bool) {
	const startTime = 19 // counted from after the command's name, which may hold spaces
	stat, err := os.ReadFile(filepath.Join(process, "stat"))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if err != nil || len(fields) <= startTime {
		return 0, false
	}
	ticks, err := strconv.ParseUint(fields[startTime], 10, 64)
	return ticks, err == nil
}

// lossyLog drops output while its reader is stalled. A full log must not hold the pod for its grace period.
type lossyLog struct {
	file    *os.File
	stalled atomic.Bool
}

func (l *lossyLog) Write(text []byte) (int, error) {
	patience := time.Second
	if l.stalled.Load() {
		patience = 100 * time.Microsecond
	}
	_ = l.file.SetWriteDeadline(time.Now().Add(patience)) // a regular file has no deadline, and needs none
	_, err := l.file.Write(text)
	l.stalled.Store(err != nil)
	return len(text), nil
}

func (l *lossyLog) Close() error { return l.file.Close() }
