//go:build mutants

package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
)

// mutant is one fault put into the product. The file is named from the root of the module.
type mutant struct {
	name string
	// stories is an orchestrator, ofRolls or ofGuard.
	stories        events.Orchestrator
	file, old, new string
	// finding is part of what the oracle must say, so that no other fault passes for this one.
	finding string
}

var mutants = []mutant{
	{"a silent kubelet counts as heard", events.Kubernetes, "fsm/contact.go",
		`return d.log.rules > firstRules && d.opened.Target.Kind.IsMachine()`, `return false`, "has been silent"},
	{"a retry forgets a stopping pod", events.Kubernetes, "fsm/inherit.go",
		`case h.mayForget(m):`, `case h.mayForget(m), m.Phase == events.PhaseStopping:`, "still runs"},
	{"a retry forgets an attested pod", events.Kubernetes, "fsm/inherit.go",
		`case h.mayForget(m):`, `case h.mayForget(m), m.evidence == events.Attested:`, "still runs"},
	{"another target's stopping pod is forgotten", events.Kubernetes, "fsm/others.go",
		`case isTold && Unaccounted(end):`, `case false:`, "still runs"},
	{"a Nomad node that is down counts as heard", events.Nomad, "fsm/contact.go",
		`return d.log.rules > firstRules && d.opened.Target.Kind.IsMachine()`, `return d.log.rules > firstRules && d.opened.Target.Kind == events.KindNode`, "has been silent"},
	{"a Nomad client that is back counts as empty", events.Nomad, "fsm/conditions.go",
		`unrecordedWorkHasEnded,`, ``, "still runs"},
	{"a drain that began after a Nomad client was lost knows all its work", events.Nomad, "fsm/absence.go",
		`a.closedRev > 0 && a.closedRev < back.LostRev`, `a.closedRev > 0`, "still runs"},
	{"only the volumes of pods that were seen hold a node", events.Kubernetes, "adapters/kubernetes/internal/gates/volumes.go",
		`r.node != "" || fact.Claim != "" {`, `fact.Claim != "" {`, "is still attached"},
	{"a takeover drops the waiter's gates", events.Kubernetes, "fsm/terms.go",
		`terms.Policy = withGates(asked.Policy, withWaivers(open, waived))`, `terms.Policy = asked.Policy`, "succeeds, but"},
	{"a batch that joins loses its gate", events.Kubernetes, "fsm/terms.go",
		`terms.Policy = withGates(open, withWaivers(asked.Policy, open))`, `terms.Policy = open`, "lacks a ready replacement"},
	{"a file's gate yields to an open drain", events.Kubernetes, "internal/core/wire/policy.go",
		`if !option.Acting && r.isStrictByFile(option) {`, `if false {`, "succeeds, but"},
	{"a detached pod is never owed", events.Kubernetes, "fsm/ledger.go",
		`return kind == events.ActionDetach || kind == events.ActionMigrate`, `return kind == events.ActionMigrate`, "is still detached"},
	{"an undo is not logged first", events.Kubernetes, "internal/drivers/engine/undo.go",
		`return intents, nil`, `return nil, nil`, "undone with no intent"},

	{"an eviction counts as a stop", events.Kubernetes, "adapters/kubernetes/internal/pods/phase.go",
		`return events.PhaseStopping, runningContainers(pod)`, `return events.PhaseStopped, ""`, "still runs"},
	{"a deletion counts as a stop", events.Kubernetes, "adapters/kubernetes/internal/pods/phase.go",
		`return events.PhaseVanished, "its record was deleted`, `return events.PhaseStopped, "its record was deleted`, "still runs"},
	{"Nomad's desired status is taken for the client's", events.Nomad, "adapters/nomad/allocphase.go",
		`func ended(alloc *api.Allocation) bool {`, `func ended(alloc *api.Allocation) bool { if alloc.DesiredStatus == "stop" { return true }`, "still runs"},
	{"a process that wakes acts on old orders", events.Kubernetes, "internal/drivers/engine/inbox.go",
		`func (in *inbox) intend(ctx context.Context, action events.Action) error {`, `var tried sync.Map
		func (in *inbox) intend(ctx context.Context, action events.Action) error {
			if _, again := tried.LoadOrStore([2]any{in, action}, true); again { return nil }`, "(had ended|is still detached)"},

	{"a hook starts on an old verdict", ofRolls, "fsm/rollhook.go",
		`case why != "":`, `case false:`, "starts a hook on"},
	{"a read stays fresh through a suspension", ofRolls, "fsm/rollwait.go",
		`const freshFor = 2 * time.Second`, `const freshFor = time.Hour`, "starts a hook on"},
	{"a roll exits 0 without a last read", ofRolls, "fsm/rollend.go",
		`why := BackAtWork(t, sight); why != ""`, `why := BackAtWork(t, sight); false`, "succeeds, while"},
	{"--max-down overlooks a cordon", ofRolls, "fsm/rolllimit.go",
		`if node.Closed || !node.Ready {`, `if !node.Ready {`, "beyond --max-down"},
	{"--max-down overlooks the roll's own admissions", ofRolls, "fsm/rolllimit.go",
		`case Begun(own.Step) && !r.attempt(i).failed:`, `case false:`, "beyond --max-down"},
	{"--max-down overlooks another roll's admissions", ofRolls, "fsm/rolllimit.go",
		`if counted[hold.UID] && hold.UID != t.UID {`, `if false {`, "beyond --max-down"},
	{"the window is always open", ofRolls, "fsm/rolladmit.go",
		`if r.command.Opens == nil {`, `if true {`, "outside its window"},
	{"a roll reopens what it found closed", ofRolls, "fsm/rollowner.go",
		`if !sight.Closed {`, `if true {`, "which it did not close"},
	{"a rerun forgets what it owes", ofRolls, "fsm/rollowner.go",
		`return ownsClosing(t, sight) || slices`, `return slices`, "leaves its own closing"},
	{"a wait has no name", ofRolls, "fsm/rollwait.go",
		`{ r.waits[subject] = what }`, `{}`, "does not say for what"},
	{"a node that is down already waits for --max-down", ofRolls, "fsm/rolllimit.go",
		`already || terms.MaxDown == 0`, `already && false || terms.MaxDown == 0`, "has not ended"},
	{"a rerun forgets the hooks that have passed", ofRolls, "fsm/rolltarget.go",
		`t.Hook = events.HookPassed`, `t.Hook = events.HookBegun`, "repeats the hook"},
	{"a damaged log is resumed from its start", ofRolls, "fsm/rollstart.go",
		`return 0, earlier.Damaged()`, `return StartAfresh, nil`, "repeats the hook"},

	{"the guard releases a tool once it has asked for all", ofGuard, "fsm/guard.go",
		`d.toolIsAsking() && d.meets(proofs())`, `d.toolHasAskedAll()`, "goes on early"},
	{"the guard waits for a pod that the tool spares", ofGuard, "fsm/guard.go",
		`return m.status == events.Running && d.toolHasAskedAll() && !d.isAskedFor(m)`, `return false`, "has not ended"},
	{"the guard's release covers a later tier", ofGuard, "fsm/guard.go",
		`g.released = g.released && g.gaveWay`, ``, "goes on early"},
	{"the guard's patience begins again with each request", ofGuard, "fsm/answer.go",
		`return d.guard.beganAt.Add(`, `return d.guard.askedAt.Add(`, "past the guard's patience"},
}

// TestMutants requires that the seeded runs alone find each mutant, within their default budget.
func TestMutants(t *testing.T) {
	overlays := make([]string, len(mutants))
	for i, m := range mutants { // first, so that a table which is out of date fails at once
		overlays[i] = m.overlay(t)
	}
	for i, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			run := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlays[i], "-count=1", "-vet=off", "-timeout=90s",
				"-ldflags=-s -w", "-run", "^TestSeeded$/^"+string(m.stories)+"$", ".")
			run.Env = append(os.Environ(), "ALLCLEAR_SEED=", "ALLCLEAR_DRAINS=")
			output, err := run.CombinedOutput()
			if found := regexp.MustCompile(brokenPromise + `.*\n(.+\n)*?.*` + m.finding + `.*`).Find(output); found != nil {
				t.Logf("%.300s", found)
			} else {
				t.Errorf("not found, with error %v:\n%.3000s", err, output)
			}
		})
	}
}

// overlay returns the file for go test -overlay.
func (m mutant) overlay(t *testing.T) string {
	must := func(err error) {
		if err != nil {
			t.Fatalf("%s: %v", m.name, err)
		}
	}
	original, err := filepath.Abs(filepath.Join("..", "..", m.file))
	must(err)
	source, err := os.ReadFile(original)
	must(err)
	if count := strings.Count(string(source), m.old); count != 1 {
		t.Fatalf("%s: %s must hold this text once, and has it %d times: %s", m.name, m.file, count, m.old)
	}
	folder := t.TempDir()
	mutated, overlay := filepath.Join(folder, "mutated.go"), filepath.Join(folder, "overlay.json")
	must(os.WriteFile(mutated, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600))
	table, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutated}})
	must(err)
	must(os.WriteFile(overlay, table, 0o600))
	return overlay
}
