package hook

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// OpenContainerLog opens the stdout of the container's main process. That is what `kubectl logs`
// shows, whereas the kubelet drops a hook's own output.
func OpenContainerLog(proc string) (*os.File, error) {
	main, err := mainProcess(proc)
	if err != nil {
		return nil, err
	}
	// Opening a pipe that nobody reads would otherwise block.
	return os.OpenFile(filepath.Join(main, "fd", "1"), os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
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
	main, mainPID, oldest := "", 0, uint64(math.MaxUint64)
	for _, name := range names {
		dir := filepath.Join(proc, name)
		pid, err := strconv.Atoi(name)
		if err != nil || pid == os.Getpid() {
			continue
		}
		if mounts, err := os.Readlink(filepath.Join(dir, "ns", "mnt")); err != nil || mounts != own {
			continue
		}
		if started, ok := startTicks(dir); ok && (started < oldest || started == oldest && pid < mainPID) {
			main, mainPID, oldest = dir, pid, started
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
