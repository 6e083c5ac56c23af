package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// measureOverload gives the service, and the stand-in, far more than one core can do.
func measureOverload(ctx context.Context, results *table) error {
	cores, _, err := timed(ctx, "taskset", "-p", strconv.Itoa(os.Getpid()))
	if err != nil {
		return err
	}
	mask := strings.TrimSpace(string(cores[strings.LastIndex(string(cores), " "):]))
	allowed, err := strconv.ParseUint(mask[max(len(mask)-16, 0):], 16, 64)
	if err != nil {
		return err
	}
	pin := func(mask string) error {
		_, _, err := timed(context.WithoutCancel(ctx), "taskset", "-a", "-p", mask, strconv.Itoa(os.Getpid()))
		return err
	}
	if err := pin(strconv.FormatUint(allowed&-allowed, 16)); err != nil {
		return err
	}
	defer func() { complain(ctx, pin(mask)) }()

	light, err := swamp(ctx, waveNodes)
	if err != nil {
		return err
	}
	heavy, err := swamp(ctx, 4*waveNodes)
	if err != nil {
		return err
	}
	results.add(row{"On one core, 2,000 nodes are drained as fast as they can be: time", "at most 5× that of 500", fmt.Sprintf("%s (%s)", span(heavy.took), times(heavy.took, light.took)),
		"500 nodes: " + span(light.took), heavy.took <= 5*light.took, fakeServer})
	results.add(row{"The same, requests for each drain", "at most 1.2× that of 500", fmt.Sprintf("%.1f", heavy.requests),
		fmt.Sprintf("500 nodes: %.1f", light.requests), heavy.requests <= 1.2*light.requests, fakeServer})
	results.add(row{"The same, pod watches opened meanwhile", "fewer than 20", fmt.Sprint(heavy.watches), fmt.Sprint("500 nodes: ", light.watches), heavy.watches < 20, fakeServer})
	results.note("The same, peak memory", mebibytes(heavy.memory), "500 nodes: "+mebibytes(light.memory), fakeServer)
	return nil
}

type swamped struct {
	took            time.Duration
	requests        float64
	watches, memory int64
}

// swamp ends the nodes while their drains are still being opened.
func swamp(ctx context.Context, nodes int) (r swamped, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cluster, err := startStandIn(ctx, nodes, podsPerWaveNode)
	if err != nil {
		return r, err
	}
	s, err := startService(ctx, fmt.Sprint("overload-", nodes), cluster.kubeconfig)
	if err != nil {
		return r, err
	}
	defer s.stop()
	w := cluster.nextWave(nodes)
	spent := s.spending(cluster)
	watches := cluster.podWatches.Load()
	began := time.Now()
	w.begin()
	w.end(0)
	_, last, err := w.outcomes(ctx, s.listener)
	if err != nil {
		return r, err
	}
	r = swamped{took: last.Sub(began), requests: float64(spent().requests) / float64(nodes), watches: cluster.podWatches.Load() - watches}
	r.memory, err = peakMemory(s.cmd)
	return r, err
}
