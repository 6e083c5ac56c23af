package hook

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	jobState     = "BOSH_JOB_STATE="
	jobNextState = "BOSH_JOB_NEXT_STATE="
	noDisk       = `{"persistent_disk":0}`
	// maxAnswerBytes leaves room for any padding around an integer, and none for a flood.
	maxAnswerBytes = 4096
)

// boshScripts finds the drain scripts of one job, or of every job. What cannot be read becomes a
// script that fails, so that it is reported and stops no other.
func boshScripts(jobsDir, job string) []script {
	if job == "" {
		return scriptsOfAllJobs(jobsDir)
	}
	if _, err := os.Stat(filepath.Join(jobsDir, job)); err != nil {
		return []script{unreadable(job, err)}
	}
	return jobScripts(jobsDir, job)
}

func scriptsOfAllJobs(jobsDir string) (scripts []script) {
	jobs, err := visibleEntries(jobsDir)
	if err != nil && !absent(jobsDir) {
		return []script{unreadable(jobsDir, err)}
	}
	for _, job := range jobs {
		scripts = append(scripts, jobScripts(jobsDir, job)...)
	}
	return scripts
}

func jobScripts(jobsDir, job string) []script {
	path := filepath.Join(jobsDir, job, "bin", "drain")
	if absent(path) {
		return nil
	}
	if !isFolder(path) {
		return []script{boshScript(job, path)}
	}
	names, err := visibleEntries(path)
	if err != nil {
		return []script{unreadable(job, err)}
	}
	var scripts []script
	for _, name := range names {
		if file := filepath.Join(path, name); !isFolder(file) {
			scripts = append(scripts, boshScript(job+"/"+name, file))
		}
	}
	return scripts
}

// absent reports whether nothing is at the path. A link on the way that leads nowhere says that something should be.
func absent(path string) bool {
	_, err := os.Lstat(path)
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return false
	}
	parent := filepath.Dir(path)
	_, err = os.Stat(parent)
	return err == nil || parent == path || absent(parent)
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func unreadable(name string, err error) script {
	return script{name, func(context.Context, *log.Logger) error { return err }}
}

func boshScript(name, path string) script {
	return script{name, func(ctx context.Context, out *log.Logger) error { return drainJob(ctx, out, path, sleep) }}
}

// drainJob keeps the BOSH contract: wait N seconds and end, or for a negative N, wait and ask again.
func drainJob(ctx context.Context, out *log.Logger, path string, wait func(context.Context, time.Duration) error) error {
	// Of two values the later wins, so the container's own states override these.
	env := append([]string{jobState + noDisk, jobNextState + noDisk}, os.Environ()...)
	for change := "job_shutdown"; ; change = "job_check_status" {
		stdout, err := execute(ctx, out, env, path, change, "hash_unchanged")
		if err != nil {
			return err
		}
		pause, again, err := parseAnswer(stdout)
		if err != nil {
			return err
		}
		if err := wait(ctx, pause); err != nil || !again {
			return err
		}
		env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, jobNextState) })
	}
}

func parseAnswer(stdout string) (pause time.Duration, again bool, err error) {
	answer := strings.TrimSpace(stdout)
	seconds, err := strconv.ParseInt(answer, 10, 32)
	if err != nil || len(stdout) > maxAnswerBytes {
		return 0, false, fmt.Errorf("its stdout must be one integer, but was %.40q", answer)
	}
	return (time.Duration(seconds) * time.Second).Abs(), seconds < 0, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
