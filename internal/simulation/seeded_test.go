package simulation

import (
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/allclear-io/allclear/events"
)

// CI's budgets: for each orchestrator, for the drains that rolls make, and for those under the guard.
const defaultDrains, defaultRolledDrains, defaultGuardedDrains = 2500, 2000, 300

// These name the seeded tests of rolls and of the guard, as the orchestrators name theirs.
const ofRolls, ofGuard = "rolls", "guard"

// maxFailures ends a run. Only the first is shown in full.
const maxFailures = 10

// brokenPromise tells the oracle's findings from other failures.
const brokenPromise = "broken promise"

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	// The default handler paces itself by a clock that all bubbles would share.
	utilruntime.ErrorHandlers = nil
	// Little is live at any time, so the default would collect after every few drains.
	debug.SetGCPercent(1000)
	os.Exit(m.Run())
}

func setting(t *testing.T, name string, fallback int) (value int, given bool) {
	text := os.Getenv(name)
	if text == "" {
		return fallback, false
	}
	value, err := strconv.Atoi(text)
	if err != nil || value < 0 {
		t.Fatalf("%s=%q is not a count", name, text)
	}
	return value, true
}

// TestSeeded plays seeds from ALLCLEAR_SEED on, until ALLCLEAR_DRAINS drains have run. With only a seed, it plays that one.
func TestSeeded(t *testing.T) {
	for _, orchestrator := range []events.Orchestrator{events.Kubernetes, events.Nomad} {
		t.Run(string(orchestrator), func(t *testing.T) {
			story := func(seed uint64) Result { return Seeded(orchestrator, seed) }
			playSeeds(t, defaultDrains, story, func(reached Coverage) []string { return reached.Missing(orchestrator) })
		})
	}
	t.Run(ofRolls, func(t *testing.T) { playSeeds(t, defaultRolledDrains, seededRolls, Coverage.missingOfRolls) })
	t.Run(ofGuard, func(t *testing.T) { playSeeds(t, defaultGuardedDrains, seededGuard, Coverage.missingOfGuard) })
}

func playSeeds(t *testing.T, budget int, story func(seed uint64) Result, missingOf func(Coverage) []string) {
	first, chosen := setting(t, "ALLCLEAR_SEED", 1)
	drains, counted := setting(t, "ALLCLEAR_DRAINS", budget)
	var mu sync.Mutex
	next, total, failures := first, Result{Reached: Coverage{}}, 0
	take := func() (seed int, more bool) {
		mu.Lock()
		defer mu.Unlock()
		if total.Drains >= drains || failures >= maxFailures || chosen && !counted && next > first {
			return 0, false
		}
		next++
		return next - 1, true
	}
	t.Run("seeds", func(t *testing.T) {
		for range runtime.GOMAXPROCS(0) {
			t.Run("worker", func(t *testing.T) {
				t.Parallel()
				for seed, more := take(); more; seed, more = take() {
					var result Result
					synctest.Test(t, func(*testing.T) { result = story(uint64(seed)) })
					mu.Lock()
					total.Drains += result.Drains
					if total.Reached.Add(result.Reached); len(result.Violations) > 0 {
						if failures++; failures > 1 {
							result.Transcript = ""
						}
						t.Errorf("%s with ALLCLEAR_SEED=%d:\n%s\n\n%s", brokenPromise, seed, strings.Join(result.Violations, "\n"), result.Transcript)
					}
					mu.Unlock()
				}
			})
		}
	})
	t.Logf("%d drains from %d seeds reached:\n%s", total.Drains, next-first, total.Reached)
	if missing := missingOf(total.Reached); len(missing) > 0 && total.Drains >= budget {
		t.Errorf("never reached: %s", strings.Join(missing, ", "))
	}
}
