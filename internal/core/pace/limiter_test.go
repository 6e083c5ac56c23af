package pace

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// served queues one taker for each letter, of which a capital is urgent, and returns the order of their slots.
func served(t *testing.T, slots *Limiter, takers string) string {
	slots.HoldOff(time.Second)
	var order []rune
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, taker := range takers {
		ctx := For(t.Context(), string(taker))
		if taker < 'a' {
			ctx = Urgent(ctx)
		}
		all.Go(func() {
			done, _ := slots.Take(ctx)
			defer done()
			mu.Lock()
			defer mu.Unlock()
			order = append(order, taker)
		})
		synctest.Wait()
	}
	all.Wait()
	return string(order)
}

func TestTheOrderOfSlots(t *testing.T) {
	for name, c := range map[string]struct{ takers, want string }{
		"a greedy party gets no more than another": {"aaaabbc", "abcabaa"},
		"urgent work goes first, oldest first":     {"aabXY", "XYaba"},
		"urgent work starves nobody":               {"aUVWXYZ", "UVWXaYZ"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if got := served(t, NewLimiter(1), c.takers); got != c.want {
					t.Fatalf("got %s, want %s", got, c.want)
				}
			})
		})
	}
}

func TestSlotsKeepToTheirRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, began := NewLimiter(64), time.Now()
		slots.Limit(10)
		served(t, slots, strings.Repeat("a", 51))
		if took := time.Since(began); took != 6*time.Second {
			t.Fatalf("a second's pause and 51 slots at 10 a second took %s", took)
		}
	})
}

func TestASlotThatHangsOrIsGivenUpHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, began := NewLimiter(1), time.Now()
		_, _ = slots.Take(t.Context())
		impatient, cancel := context.WithTimeout(t.Context(), slotLife/2)
		defer cancel()
		if _, err := slots.Take(impatient); err == nil {
			t.Fatal("two slots were in use at once")
		}
		if _, err := slots.Take(t.Context()); err != nil || time.Since(began) != slotLife {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestWaitingForASlotUsesUpNoTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, began := NewLimiter(1), time.Now()
		slots.HoldOff(time.Minute)
		outer, cancelOuter := Within(t.Context(), 2*time.Second)
		defer cancelOuter()
		inner, cancelInner := Within(outer, 3*time.Second)
		defer cancelInner()
		if _, err := slots.Take(inner); err != nil {
			t.Fatal(err)
		}
		if <-inner.Done(); time.Since(began) != time.Minute+2*time.Second || !errors.Is(inner.Err(), context.DeadlineExceeded) {
			t.Fatalf("after %s: %v", time.Since(began), inner.Err())
		}
	})
}

func TestOnlyASlotThatWasWaitedForIsRechecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, unwanted := NewLimiter(1), errors.New("unwanted")
		ctx := Rechecking(Rechecking(t.Context(), func() error { return unwanted }), func() error { return nil })
		slots.HoldOff(time.Second)
		if _, err := slots.Take(ctx); !errors.Is(err, unwanted) {
			t.Fatal(err)
		}
		if _, err := slots.Take(ctx); err != nil {
			t.Fatal(err)
		}
	})
}
