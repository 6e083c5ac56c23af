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

// served queues one taker for each letter, of which a capital is urgent, and returns the order of their turns.
func served(t *testing.T, turns *Limiter, takers string) string {
	turns.HoldOff(time.Second)
	var order []rune
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, taker := range takers {
		ctx := For(t.Context(), string(taker))
		if taker < 'a' {
			ctx = Urgent(ctx)
		}
		all.Go(func() {
			done, _ := turns.Take(ctx)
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

func TestTheOrderOfTurns(t *testing.T) {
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

func TestTurnsKeepToTheirRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, began := NewLimiter(64), time.Now()
		turns.Limit(10)
		served(t, turns, strings.Repeat("a", 51))
		if took := time.Since(began); took != 6*time.Second {
			t.Fatalf("a second's pause and 51 turns at 10 a second took %s", took)
		}
	})
}

func TestATurnThatHangsOrIsGivenUpHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, began := NewLimiter(1), time.Now()
		_, _ = turns.Take(t.Context())
		impatient, cancel := context.WithTimeout(t.Context(), turnLife/2)
		defer cancel()
		if _, err := turns.Take(impatient); err == nil {
			t.Fatal("two turns were in use at once")
		}
		if _, err := turns.Take(t.Context()); err != nil || time.Since(began) != turnLife {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestWaitingForATurnUsesUpNoTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, began := NewLimiter(1), time.Now()
		turns.HoldOff(time.Minute)
		outer, cancelOuter := Within(t.Context(), 2*time.Second)
		defer cancelOuter()
		inner, cancelInner := Within(outer, 3*time.Second)
		defer cancelInner()
		if _, err := turns.Take(inner); err != nil {
			t.Fatal(err)
		}
		if <-inner.Done(); time.Since(began) != time.Minute+2*time.Second || !errors.Is(inner.Err(), context.DeadlineExceeded) {
			t.Fatalf("after %s: %v", time.Since(began), inner.Err())
		}
	})
}

func TestOnlyATurnThatWasWaitedForIsRechecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, unwanted := NewLimiter(1), errors.New("unwanted")
		ctx := Rechecking(Rechecking(t.Context(), func() error { return unwanted }), func() error { return nil })
		turns.HoldOff(time.Second)
		if _, err := turns.Take(ctx); !errors.Is(err, unwanted) {
			t.Fatal(err)
		}
		if _, err := turns.Take(ctx); err != nil {
			t.Fatal(err)
		}
	})
}
