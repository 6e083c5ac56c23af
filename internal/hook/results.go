package hook

import (
	"errors"
	"io"
	"log"
	"os"
	"slices"
	"sync"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/hook/report"
)

// results keeps the termination message current, because the hook may be killed at any moment.
type results struct {
	path string
	log  *log.Logger

	mu      sync.Mutex
	scripts []events.Script
	warned  bool
}

// set adds a result, or replaces the one of the same name.
func (r *results) set(script events.Script) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.scripts, func(s events.Script) bool { return s.Name == script.Name }); i >= 0 {
		r.scripts[i] = script
	} else {
		r.scripts = append(r.scripts, script)
	}
	r.save()
}

func (r *results) withdraw(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := len(r.scripts)
	r.scripts = slices.DeleteFunc(r.scripts, func(s events.Script) bool { return s.Name == name })
	if len(r.scripts) < before {
		r.save()
	}
}

func (r *results) save() {
	if err := rewrite(r.path, r.scripts); err != nil && !r.warned {
		r.warned = true
		r.log.Printf("results will not reach the drain's log: %v", err)
	}
}

// rewrite works in place, because the file is a mount point, and never leaves it empty.
func rewrite(path string, scripts []events.Script) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	old, err := io.ReadAll(io.LimitReader(file, 1<<16))
	if err != nil {
		return err
	}
	message := report.Merge(string(old), scripts)
	_, err = file.WriteAt([]byte(message), 0)
	return errors.Join(err, file.Truncate(int64(len(message))))
}
