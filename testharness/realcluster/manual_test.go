//go:build realcluster

package realcluster

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/internal/manual"
)

// stages make the cluster that an example of the manual names, beside a Deployment of one on the first node.
var stages = map[string]func(t *testing.T, k cluster, reader allclear){
	"web":   func(*testing.T, cluster, allclear) {},
	"pool":  func(t *testing.T, k cluster, _ allclear) { k.kubectl(t, "label", "nodes", "--all", "pool=web") },
	"guard": func(t *testing.T, k cluster, _ allclear) { k.startGuard(t, "gentle,hold") },
	"stuck": func(t *testing.T, k cluster, reader allclear) {
		k.protect(t, "web")
		reader.drain(t, target1).explains(t, "DisruptionBudget", "--gentle")
	},
	"subscriber": func(t *testing.T, _ cluster, reader allclear) {
		r := startService(t, "--listen=127.0.0.1:4222")
		first := reader.start(t, "watch", "--server=127.0.0.1:4222", "--durable=power-off")
		await(t, "the consumer", func() bool { return strings.Contains(first.stderr.String(), "watching") })
		first.signal(t, os.Kill)
		kubectlDrain(t, node1)
		r.completes(t, node1, 1)
	},
}

// The examples that need no cluster are run in cmd/allclear.
func TestTheManualsExamples(t *testing.T) {
	examples, err := manual.Examples(repositoryRoot)
	must(t, err)
	onKubernetes(t, func(k cluster) {
		completions, err := exec.Command(builtProgram("allclear"), "__complete", "drain", "node/").Output()
		must(t, err)
		mentions(t, string(completions), target1, target2)
		for _, example := range examples {
			if example.Cluster == "" {
				continue
			}
			k.runCleared(t, example.Page, func(t *testing.T) {
				k.onNode1(t, "web", nil)
				reader := newAllclear(t)
				stages[example.Cluster](t, k, reader)
				for _, step := range example.Steps {
					typeIn(t, reader, step)
				}
			})
		}
	}, "NODES=2")
}

// typeIn runs a command until it ends, or for one that never does until it has printed its lines.
func typeIn(t *testing.T, reader allclear, step manual.Step) {
	endless := strings.HasPrefix(step.Command, "allclear watch")
	script := "exec 2>&1; " + step.Command
	if endless {
		script = "exec 2>&1; exec " + step.Command
	}
	cmd := exec.Command("sh", "-c", script)
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("RIG_BIN")+":"+os.Getenv("PATH"), "ALLCLEAR_DATA_DIR="+reader.flags[1])
	p := spawn(t, cmd)
	await(t, step.Command, func() bool { return p.exited() || endless && step.Lacks(p.stdout.String()) == "" })
	if line := step.Lacks(p.stdout.String()); line != "" {
		t.Errorf("%s does not print %q", step.Command, line)
	}
}
