package watching

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func podAt(rev int, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(rev)}, Spec: corev1.PodSpec{NodeName: node}}
}

func TestABroadcasterServesOnlyWhatItSawWhole(t *testing.T) {
	synctest.Test(t, servesOnlyWhatItSawWhole)
}

func servesOnlyWhatItSawWhole(t *testing.T) {
	var b Broadcaster[*corev1.Pod]
	listedAt := uint64(10)
	reflector := b.Tee(Reflector[*corev1.Pod]{
		List:    func(context.Context, bool) (uint64, error) { return listedAt, nil },
		Changed: func(*corev1.Pod, bool) error { return nil },
		Health:  func(error) {},
	})
	relist := func() {
		_, _ = reflector.List(t.Context(), true)
		reflector.Health(nil)
	}
	errDirect := errors.New("sent to the API server")
	shared := b.Share(Lister[*corev1.Pod]{
		scope: Scope{Node: "n"}, watch: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return nil, errDirect },
	})
	open := func(from string, seconds int64) (watch.Interface, error) {
		return shared.watch(t.Context(), metav1.ListOptions{ResourceVersion: from, TimeoutSeconds: &seconds})
	}
	backlog := func(from string) string {
		w, err := open(from, watchSeconds)
		if err != nil {
			return err.Error()
		}
		time.AfterFunc(time.Second, w.Stop)
		var revs []string
		for event := range w.ResultChan() {
			revs = append(revs, event.Object.(Object).GetResourceVersion()+" "+string(event.Type))
		}
		return strings.Join(revs, ", ")
	}
	expect := func(from, want string) {
		t.Helper()
		if got := backlog(from); got != want {
			t.Fatalf("from %s: got %q, want %q", from, got, want)
		}
	}

	expect("10", errDirect.Error())
	relist()
	_ = errors.Join(reflector.Changed(podAt(11, "n"), false), reflector.Changed(podAt(12, "other"), false), reflector.Changed(podAt(13, "n"), true), reflector.Changed(podAt(13, "n"), true))
	expect("10", "11 MODIFIED, 13 DELETED")
	expect("11", "13 DELETED")
	expect("9", errDirect.Error())

	if _, err := open("10", backlogSeconds); !errors.Is(err, errDirect) {
		t.Fatal("only the API server can say that a watch has caught up")
	}

	live, err := open("13", watchSeconds)
	if _ = reflector.Changed(podAt(14, "n"), false); err != nil || (<-live.ResultChan()).Object.(Object).GetResourceVersion() != "14" {
		t.Fatalf("a live watch missed a change: %v", err)
	}
	_ = reflector.Changed(podAt(15, "other"), false)
	if event := <-live.ResultChan(); event.Type != watch.Bookmark || event.Object.(Object).GetResourceVersion() != "15" {
		t.Fatalf("want a bookmark at 15 on a quiet watch, got %v", event)
	}
	reflector.Health(errors.New("the watch expired"))
	if _, stillOpen := <-live.ResultChan(); stillOpen {
		t.Fatal("a watch outlived the shared one")
	}
	listedAt = 20
	relist()
	expect("14", errDirect.Error())

	for rev := range maxHistory + 1 {
		_ = reflector.Changed(podAt(21+rev, "other"), false)
	}
	expect("20", errDirect.Error())
	expect("21", strconv.Itoa(21+maxHistory)+" BOOKMARK")
}
