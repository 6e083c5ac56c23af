package watching

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

type watchFunc = func(context.Context, metav1.ListOptions) (watch.Interface, error)

// liveAt returns a broadcaster that has listed at a revision, and the reflector that supplies it.
func liveAt(t *testing.T, rev uint64, server watchFunc) (*Broadcaster[*corev1.Pod], Reflector[*corev1.Pod]) {
	b := &Broadcaster[*corev1.Pod]{}
	source := b.Tee(Reflector[*corev1.Pod]{
		Lister:  Lister[*corev1.Pod]{watch: server},
		List:    func(context.Context, bool) (uint64, error) { return rev, nil },
		Changed: func(*corev1.Pod, bool) error { return nil },
		Health:  func(error) {},
	})
	_, _ = source.List(t.Context(), true)
	source.Health(nil)
	return b, source
}

func backlogOf(t *testing.T, b *Broadcaster[*corev1.Pod], from, until uint64) string {
	changes, whole := b.backlog(t.Context(), Scope{Node: "n"}, from, until)
	if !whole {
		return "unknown"
	}
	var revs []uint64
	for _, c := range changes {
		revs = append(revs, c.rev)
	}
	return fmt.Sprint(revs)
}

func TestAKeptNodesChangesOutlastAFlood(t *testing.T) {
	b, source := liveAt(t, 10, nil)
	_ = source.Changed(podAt(11, "n"), false)
	b.Keep("n")
	_ = source.Changed(podAt(12, "n"), true)
	const last = 13 + 2*maxHistory
	for rev := 13; rev < last; rev++ {
		_ = source.Changed(podAt(rev, "other"), false)
	}
	_ = source.Changed(podAt(last, "n"), false)
	if got := backlogOf(t, b, 11, last); got != fmt.Sprint([]int{12, last}) {
		t.Fatalf("got %s", got)
	}
	if got := backlogOf(t, b, 10, last); got != "unknown" {
		t.Fatalf("from before it was kept: got %s", got)
	}
}

func TestASilentSharedWatchIsNoProofOfAnEmptyBacklog(t *testing.T) {
	answering := func(changes ...*corev1.Pod) watchFunc {
		return func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			w := watch.NewFakeWithChanSize(len(changes), false)
			for _, pod := range changes {
				w.Modify(pod)
			}
			time.AfterFunc(time.Second, w.Stop)
			return w, nil
		}
	}
	for name, c := range map[string]struct {
		server watchFunc
		want   string
	}{
		"the server has nothing more": {answering(), "[11]"},
		"the server has more":         {answering(podAt(12, "n")), "unknown"},
		"the server fails":            {func(context.Context, metav1.ListOptions) (watch.Interface, error) { return nil, errors.New("down") }, "unknown"},
		"the connection closes":       {func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewEmptyWatch(), nil }, "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, source := liveAt(t, 10, c.server)
				_ = source.Changed(podAt(11, "n"), false)
				if got := backlogOf(t, b, 10, 20); got != c.want {
					t.Fatalf("got %s, want %s", got, c.want)
				}
			})
		})
	}
}

func TestFewDrainsGoToTheServerWhileTheSharedWatchIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, source := liveAt(t, 10, nil)
		outage, sent := errors.New("the watch expired"), 0
		source.Health(outage)
		for range 500 {
			own := b.Share(Lister[*corev1.Pod]{watch: func(context.Context, metav1.ListOptions) (watch.Interface, error) { sent++; return nil, nil }})
			if _, err := own.watch(t.Context(), metav1.ListOptions{TimeoutSeconds: new(int64(watchSeconds))}); err != nil && err.Error() != outage.Error() {
				t.Fatal(err)
			}
		}
		if sent != maxDirectWatches {
			t.Fatalf("%d watches were opened", sent)
		}
	})
}

func TestASharedWatchThatIsOnlySlowIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Broadcaster[*corev1.Pod]
		source := b.Tee(Reflector[*corev1.Pod]{
			Changed: func(*corev1.Pod, bool) error { time.Sleep(time.Minute); return nil }, Health: func(error) {},
		})
		source.Health(nil)
		go func() { _ = source.Changed(podAt(11, "n"), false) }()
		if synctest.Wait(); backlogOf(t, &b, 10, 11) != "[11]" {
			t.Fatal("the drain was sent to the API server")
		}
	})
}
