package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/events"
)

const podsPerWaveNode = 30

// wave is a run of the stand-in's nodes that another tool drains together.
type wave struct {
	cluster     *standIn
	first, size int
}

// nextWave takes nodes that no wave has had.
func (s *standIn) nextWave(size int) wave {
	s.drained += size
	return wave{s, s.drained - size, size}
}

func (w wave) advance(i int, stage podStage) {
	for p := range podsPerWaveNode {
		w.cluster.advance((w.first+i)*podsPerWaveNode+p, stage)
	}
}

// begin cordons the nodes, and evicts their pods.
func (w wave) begin() {
	for i := range w.size {
		w.cluster.cordon(w.first + i)
		w.advance(i, podEvicted)
	}
}

// open is begin, and returns once the service waits for every node and has gone quiet.
func (w wave) open(ctx context.Context, l *listener) error {
	w.begin()
	for i := range w.size {
		if _, err := l.await(ctx, events.Waiting, nodeName(w.first+i)); err != nil {
			return err
		}
	}
	time.Sleep(4 * time.Second) // for each drain's second look at its kubelet
	return nil
}

// end empties the nodes evenly over the window, and returns when it began.
func (w wave) end(window time.Duration) time.Time {
	began := time.Now()
	for i := range w.size {
		time.Sleep(time.Until(began.Add(window * time.Duration(i) / time.Duration(w.size))))
		w.advance(i, podGone)
	}
	return began
}

// outcomes returns each announcement's lag behind its node's last pod, and the time of the last. It fails on a wrong one.
func (w wave) outcomes(ctx context.Context, l *listener) (lags []time.Duration, last time.Time, _ error) {
	for n := w.first; n < w.first+w.size; n++ {
		outcome, err := l.await(ctx, events.Complete, nodeName(n))
		if err != nil {
			return nil, last, err
		}
		lags = append(lags, outcome.at.Sub(w.cluster.node(n).lastGone))
		if outcome.at.After(last) {
			last = outcome.at
		}
	}
	for i, lag := range lags { // only now, since it would take a core from the service
		if outcome, _ := l.await(ctx, events.Complete, nodeName(w.first+i)); lag <= 0 || !outcome.proves(podsPerWaveNode) {
			return nil, last, fmt.Errorf("a wrong outcome, %s after its last pod: %.1000s", lag, outcome.body)
		}
	}
	return lags, last, nil
}

// watchBarely ends the wave, and returns how long it takes until a watch that does nothing else has had its last event.
func (w wave) watchBarely(ctx context.Context, window time.Duration) (time.Duration, error) {
	client, err := unthrottledClient(w.cluster.kubeconfig)
	if err != nil {
		return 0, err
	}
	w.begin()
	watcher, err := client.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{ResourceVersion: w.cluster.revision()})
	if err != nil {
		return 0, err
	}
	defer watcher.Stop()
	began := time.Now()
	left := w.size * podsPerWaveNode
	go w.end(window)
	for event := range watcher.ResultChan() {
		if event.Type != watch.Deleted {
			continue
		}
		left--
		if left == 0 {
			return time.Since(began), nil
		}
	}
	return 0, fmt.Errorf("the bare watch ended %d pods short", left)
}
