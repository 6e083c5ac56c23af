package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	rollNodes       = 100
	rollWidth       = 10
	rollPodsPerNode = 10
)

type rolled struct {
	took     time.Duration
	requests int64
}

func measureRoll(ctx context.Context, results *table) error {
	// No controller runs that would make replacements, and kubectl waits for none.
	ours, err := rollPool(ctx, "roll-allclear", func(kubeconfig string, nodes []string) error {
		_, _, err := timed(ctx, built("allclear"), append([]string{"drain", "--max-unavailable", fmt.Sprint(rollWidth), "--wait-replacements=false",
			"--data-dir", scratch("roll"), "--kubeconfig", kubeconfig}, nodes...)...)
		return err
	})
	if err != nil {
		return err
	}
	theirs, err := rollPool(ctx, "roll-kubectl", func(kubeconfig string, nodes []string) error {
		var loop errgroup.Group
		loop.SetLimit(rollWidth)
		for _, node := range nodes {
			loop.Go(func() error {
				_, _, err := timed(ctx, "kubectl", "drain", node, "--kubeconfig", kubeconfig, "--cache-dir", scratch("kubectl-cache"))
				return err
			})
		}
		return loop.Wait()
	})
	if err != nil {
		return err
	}
	results.add(row{"A roll of 100 nodes of 10 pods, 10 at a time", "no slower than a loop of kubectl", span(ours.took), "kubectl " + span(theirs.took), ours.took <= theirs.took, realServer})
	results.note("The same, requests", fmt.Sprint(ours.requests), fmt.Sprint("kubectl ", theirs.requests), realServer)
	return nil
}

func rollPool(ctx context.Context, pool string, roll func(kubeconfig string, nodes []string) error) (r rolled, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return r, err
	}
	var nodes []string
	var kubelets []*kubelet
	for i := range rollNodes {
		k, err := newKubelet(ctx, client, fmt.Sprint(pool, "-", i), rollPodsPerNode)
		if err == nil {
			err = k.endWhenAsked(ctx)
		}
		if err != nil {
			return r, err
		}
		nodes = append(nodes, k.node)
		kubelets = append(kubelets, k)
	}
	counted, err := frontRealServer(ctx, pool)
	if err != nil {
		return r, err
	}
	began := time.Now()
	if err := roll(counted.kubeconfig, nodes); err != nil {
		return r, err
	}
	r = rolled{time.Since(began), counted.requests.Load()}
	for _, k := range kubelets {
		if left := k.stillRunning(); len(left) > 0 {
			return r, fmt.Errorf("%s ended with %d pods running on %s", pool, len(left), k.node)
		}
	}
	return r, nil
}
