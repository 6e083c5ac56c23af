package main

import (
	"bytes"
	"context"
	"encoding/base32"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

const (
	historyRecording = "testharness/recordings/budget.jsonl"
	historyRounds    = 15
)

// storedHistory is a data folder with so many finished drains, and its timings.
type storedHistory struct {
	drains          int
	startUp, status []time.Duration
}

func (h *storedHistory) folder() string { return fmt.Sprint("history-", h.drains) }

func measureHistory(ctx context.Context, results *table) error {
	cluster, err := startStandIn(ctx, 1, 1)
	if err != nil {
		return err
	}
	small, large := &storedHistory{drains: 500}, &storedHistory{drains: 5000}
	both := []*storedHistory{small, large}
	for _, h := range both {
		if err := h.fill(ctx); err != nil {
			return err
		}
	}
	for range historyRounds { // in turns, so that other load falls on both alike
		for _, h := range both {
			if err := h.sample(ctx, cluster.kubeconfig); err != nil {
				return err
			}
		}
	}
	compare := func(measure string, few, many time.Duration) {
		results.add(row{measure + ", 5,000 stored drains", "at most 1.2× that with 500", fmt.Sprintf("%s (%s)", span(many), times(many, few)),
			"500 drains: " + span(few), 5*many <= 6*few, fakeServer})
	}
	compare("`serve` start-up", median(small.startUp), median(large.startUp))
	compare("One `status`", median(small.status), median(large.status))
	return nil
}

// fill restores a backup that holds one recorded drain many times, each of another node.
func (h *storedHistory) fill(ctx context.Context) error {
	recording, err := os.ReadFile(historyRecording)
	if err != nil {
		return err
	}
	log, err := events.ReadLog(bytes.NewReader(recording))
	if err != nil {
		return err
	}
	var backup bytes.Buffer
	opened := log[0].Opened
	started, _, _ := strings.Cut(opened.ID, "-")
	for n := range h.drains {
		opened.ID = started + "-" + strings.ToLower(base32.StdEncoding.EncodeToString(fmt.Appendf(nil, "%05d", n)))
		opened.Target.Name, opened.UID, opened.Site = nodeName(n), "uid-"+nodeName(n), events.Site{Identity: []string{standInIdentity}}
		if err := events.WriteLog(&backup, log); err != nil {
			return err
		}
	}
	file := scratch(h.folder() + ".jsonl")
	if err := os.WriteFile(file, backup.Bytes(), 0o600); err != nil {
		return err
	}
	_, _, err = timed(ctx, built("allclear"), "rebuild", "--from", file, "--data-dir", scratch(h.folder()))
	return err
}

func (h *storedHistory) sample(ctx context.Context, kubeconfig string) error {
	_, took, err := timed(ctx, built("allclear"), "status", "node/"+nodeName(h.drains/2), "--kubeconfig", kubeconfig, "--data-dir", scratch(h.folder()))
	if err != nil {
		return err
	}
	s, err := startService(ctx, h.folder(), kubeconfig, "--retain", "0")
	if err != nil {
		return err
	}
	s.stop()
	h.status, h.startUp = append(h.status, took), append(h.startUp, s.startUp)
	return nil
}
