package storetest

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func (s suite) appendFacts(rolls port.RollStore, log string, after uint64, text string) uint64 {
	s.Helper()
	sequence, err := rolls.AppendFacts(s.Context(), log, after, []byte(text))
	s.must(err)
	return sequence
}

func (s suite) rollLogs() {
	cluster := s.Name() + "~a.b *" // a name stays text in a subject
	ctx := s.Context()
	rolls := s.Rolls(cluster)
	elsewhere := s.Rolls(s.Name())
	first := s.appendFacts(rolls, "one", 0, "a")
	s.appendFacts(rolls, "other", 0, "x")
	s.appendFacts(elsewhere, "one", 0, "y")
	second := s.appendFacts(rolls, "one", first, "b")
	_, err := rolls.AppendFacts(ctx, "one", first, []byte("late"))
	s.conflicts(err)
	eventually(s, "the log", "ab", joined(rolls.Facts(ctx, "one", 0)))
	eventually(s, "its tail", "b", joined(rolls.Facts(ctx, "one", first)))
	eventually(s, "the cluster's logs", true, func() (bool, error) {
		logs, err := s.RollLogs(ctx)
		return slices.Equal(slices.Sorted(slices.Values(logs[cluster])), []string{"one", "other"}), err
	})

	s.must(rolls.RemoveFacts(ctx, "one", second))
	eventually(s, "the log without its start", "b", joined(rolls.Facts(ctx, "one", 0)))
	s.must(rolls.RemoveFacts(ctx, "one", 0))
	eventually(s, "the removed log", "", joined(rolls.Facts(ctx, "one", 0)))
	eventually(s, "the other log", "x", joined(rolls.Facts(ctx, "other", 0)))
	eventually(s, "its namesake", "y", joined(elsewhere.Facts(ctx, "one", 0)))
}

func (s suite) rollTraces() {
	ctx := s.Context()
	rolls := s.Rolls(s.Name())
	trace := port.RollTrace{RollIdentity: events.RollIdentity{ID: "one"}, Cluster: s.Name(), Count: 7}
	s.must(rolls.PutTrace(ctx, "one", trace))
	s.must(rolls.PutTrace(ctx, "alias", trace))
	counts := func() (sum int, _ error) {
		for trace, err := range rolls.Traces(ctx) {
			if err != nil {
				return 0, err
			}
			sum += trace.Count
		}
		return sum, nil
	}
	eventually(s, "the traces that go by their IDs", 7, counts)
	eventually(s, "the roll that only a trace knows", true, func() (bool, error) {
		logs, err := s.RollLogs(ctx)
		return slices.Equal(logs[s.Name()], []string{"one"}), err
	})
	s.must(rolls.RemoveTrace(ctx, "one"))
	eventually(s, "the traces after a removal", 0, counts)
	eventually(s, "the other trace", 7, func() (int, error) {
		trace, err := rolls.Trace(ctx, "alias")
		return trace.Count, err
	})
}

func (s suite) rollLeases() {
	ctx := s.Context()
	rolls := s.Rolls(s.Name())
	renew := func(run string, left bool) {
		s.must(rolls.Renew(ctx, wire.RollLease{Format: events.RollFactFormat, Roll: "one", Run: run, Left: left}))
	}
	leases := func() (int, error) {
		renew("successor", false)
		page, err := rolls.ReadRolls(ctx, 0)
		return len(page.Leases), err
	}
	eventually(s, "the leases of two commands", 2, func() (int, error) {
		renew("sleeper", false)
		return leases()
	})
	renew("sleeper", true)
	eventually(s, "the leases once one has left", 1, leases)
}

func (s suite) rollOpenings() {
	var opened atomic.Int32
	var commands sync.WaitGroup
	for range 8 {
		commands.Go(func() {
			identity := events.RollIdentity{ID: journal.NewID(time.Now()), Name: "night"}
			err := journal.NewRolls(s, s.Name()).AppendFact(s.Context(), events.RollFact{
				Format: events.RollFactFormat, Roll: identity.ID, N: 1, At: time.Now(), Type: events.RollOpen, Run: identity.ID,
				Identity: &identity, Terms: &events.RollTerms{},
			})
			if err == nil {
				opened.Add(1)
			} else if !errors.Is(err, port.ErrConflict) {
				s.Error(err)
			}
		})
	}
	commands.Wait()
	eventually(s, "the openings that succeeded", 1, func() (int32, error) { return opened.Load(), nil })
	eventually(s, "the rolls", 1, func() (int, error) {
		found, err := journal.NewRolls(s, s.Name()).FindRolls(s.Context(), wire.RollQuery{})
		return len(found), err
	})
}
