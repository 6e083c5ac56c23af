package port_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// The linter checks direct imports. This follows them to the end.
func TestTheCoreDependsOnNoAdapterOrClient(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "./events", "./fsm", "./projectors",
		"./internal/drivers/engine", "./internal/drivers/roll", "./internal/drivers/project", "./internal/store/archive")
	list.Dir = "../../.."
	deps, err := list.Output()
	if err != nil || !strings.Contains(string(deps), "/internal/core/port\n") {
		t.Fatalf("go list: %v\n%s", err, deps)
	}
	if found := regexp.MustCompile(`.*(/adapters/|nats-io|k8s\.io|hashicorp|sqlite).*`).FindAll(deps, -1); found != nil {
		t.Errorf("the core depends on %q", found)
	}
}
