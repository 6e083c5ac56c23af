package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
)

// persist types the command again after each crash, until the roll is complete.
func (w *world) persist(key string, names []string, atOnce, crashes int) {
	for try := 0; ; try++ {
		life := 24 * time.Hour
		if try < crashes {
			life = w.upTo(25 * time.Second)
		}
		alive, crash := context.WithTimeout(context.Background(), life)
		err := process{w, key, alive}.newRoll(names, events.RollTerms{AtOnce: atOnce}).Run(alive)
		crash()
		w.mu.Lock()
		complete := slices.ContainsFunc(w.rolls, func(r *fsm.Roll) bool { return r.Key == key && r.State == events.RollComplete })
		w.mu.Unlock()
		if complete {
			return
		} else if try >= crashes {
			w.broken("%s never ends: %v", key, err)
			return
		}
	}
}

func TestCompetingRollsWithPausesAndCrashes(t *testing.T) {
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed, 5, 1+int(seed%2))
			ctx, stop := context.WithCancel(t.Context())
			var commands, pauser sync.WaitGroup
			pools := [][]string{{"n0", "n1", "n2"}, {"n3", "n2"}, {"n4", "n3", "n0"}}
			for i, names := range pools {
				commands.Go(func() { w.persist(fmt.Sprint("patch", i), names, 1+i%2, int(seed%5)) })
			}
			pauser.Go(func() {
				for book := (&Book{RollLog: process{w, "", t.Context()}}); pace.Pause(ctx, w.upTo(20*time.Second)); {
					rolls, _ := book.List(ctx)
					if len(rolls) > 0 {
						id := rolls[int(w.upTo(time.Hour))%len(rolls)].ID
						_ = book.Order(ctx, id, events.RollPause, "") // it may have ended
						pace.Pause(ctx, w.upTo(10*time.Second))
						_ = book.Order(ctx, id, events.RollResume, "")
					}
				}
			})
			commands.Wait()
			stop()
			pauser.Wait()
			for i, names := range pools {
				for _, name := range names {
					if !w.hookDone[[2]string{fmt.Sprint("patch", i), name}] {
						w.broken("patch%d never reached %s", i, name)
					}
				}
			}
			if slices.ContainsFunc(w.nodes, (*node).down) || len(w.rolls) != len(pools) {
				w.broken("a node is left down, or the %d rolls are not one for each command", len(w.rolls))
			}
			time.Sleep(time.Minute) // simulated, for the timers of commands that crashed
		})
	}
}

func inWorld(t *testing.T, body func(w *world, r *Roll)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, 3, 0)
		body(w, process{w, "patch", t.Context()}.newRoll([]string{"n0", "n1", "n2"}, events.RollTerms{AtOnce: 1}))
	})
}

func (w *world) requireBoots(want ...int) {
	w.t.Helper()
	for i, n := range w.nodes {
		if n.boots != want[i] {
			w.t.Errorf("%s has booted %d times, want %d", n.name, n.boots, want[i])
		}
	}
}

func TestABrokenAgentStopsTheRoll(t *testing.T) {
	inWorld(t, func(w *world, r *Roll) {
		w.nodes[0].breaksAgent, r.RebootTimeout = true, time.Minute
		if err := r.Run(context.Background()); !errors.Is(err, ErrOverdue) || !strings.Contains(err.Error(), "agent-n0") || !w.nodes[0].closed {
			t.Errorf("got %v", err)
		}
		w.requireBoots(1, 0, 0)
		w.nodes[0].agentAt = time.Time{}
		if err := r.Operator.(operator).newRoll([]string{"n0", "n1", "n2"}, r.Terms).Run(context.Background()); err != nil {
			t.Error(err)
		}
		w.requireBoots(1, 1, 1)
	})
}

func TestFailuresAreSetAsideUpToTheLimit(t *testing.T) {
	for held, boots := range map[int][]int{1: {0, 1, 1}, 2: {0, 0, 0}} {
		inWorld(t, func(w *world, r *Roll) {
			for _, n := range w.nodes[:held] {
				n.held = true
			}
			r.Terms.MaxFailures = 1
			if err := r.Run(context.Background()); !errors.Is(err, ErrSetAside) || w.nodes[0].closed {
				t.Errorf("got %v", err)
			}
			w.requireBoots(boots...)
		})
	}
}

func TestAWindowHoldsTheNextTarget(t *testing.T) {
	inWorld(t, func(w *world, r *Roll) {
		closes, opens := time.Now().Add(3*time.Second), time.Now().Add(time.Hour)
		r.Opens = func(now time.Time) (at time.Time) {
			if now.After(closes) && now.Before(opens) {
				at = opens
			}
			return at
		}
		done := make(chan error)
		go func() { done <- r.Run(context.Background()) }()
		time.Sleep(59 * time.Minute) // simulated
		w.with(events.Target{Name: "n0"}, func(*node) { w.requireBoots(1, 0, 0) })
		if err := <-done; err != nil {
			t.Error(err)
		}
		w.requireBoots(1, 1, 1)
	})
}

func TestALogThatLostAnEventIsNotResumed(t *testing.T) {
	inWorld(t, func(w *world, r *Roll) {
		w.nodes[1].held = true
		_ = r.Run(context.Background()) // it times out
		w.log.records[4].Event = events.RollEvent{}
		err := r.Operator.(operator).newRoll([]string{"n0", "n1", "n2"}, r.Terms).Run(context.Background())
		if err == nil || !strings.Contains(err.Error(), "--restart") {
			t.Errorf("got %v", err)
		}
		w.requireBoots(1, 0, 0)
	})
}
