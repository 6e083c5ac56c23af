package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base32"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/allclear-io/allclear/events"
)

const (
	historyRecording = "testharness/recordings/budget.jsonl"
	historyRounds    = 15
	// historyAge is past the window of duplicates, all of which NATS reads as it starts.
	historyAge = 2 * time.Minute
)

// storedHistory is a data folder with so many finished drains, and its timings.
type storedHistory struct {
	drains                                 int
	startUp, status, served, settled, bare []time.Duration
}

func (h *storedHistory) folder() string { return fmt.Sprint("history-", h.drains) }

func measureHistory(ctx context.Context, results *table) error {
	cluster, err := startStandIn(ctx, 1, 1)
	if err != nil {
		return err
	}
	small := &storedHistory{drains: 500}
	large := &storedHistory{drains: 5000}
	both := []*storedHistory{small, large}
	for _, h := range both {
		if err := h.fill(ctx); err != nil {
			return err
		}
	}
	time.Sleep(historyAge)
	for range historyRounds { // in turns, so that other load falls on both alike
		for _, h := range both {
			if err := h.sample(ctx, cluster.kubeconfig); err != nil {
				return err
			}
		}
	}
	compare := func(measure string, few, many time.Duration, floor string) {
		results.add(row{measure + ", 5,000 stored drains", "at most 1.2× that with 500", fmt.Sprintf("%s (%s)", span(many), times(many, few)),
			"500 drains: " + span(few) + floor, 5*many <= 6*few, fakeServer})
	}
	compare("`serve` start-up", median(small.startUp), median(large.startUp), "")
	compare("`status` through a service that has just started", median(small.served), median(large.served), "")
	compare("`status` through a service that has gone quiet", median(small.settled), median(large.settled), "")
	compare("`status` that opens the data folder itself", median(small.status), median(large.status),
		fmt.Sprintf("; NATS alone: %s and %s", span(median(large.bare)), span(median(small.bare))))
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
		opened.Target.Name = nodeName(n)
		opened.UID = "uid-" + nodeName(n)
		opened.Site = events.Site{Identity: []string{standInIdentity}}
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
	status := []string{"status", "node/" + nodeName(h.drains/2), "--kubeconfig", kubeconfig}
	_, took, statusErr := timed(ctx, built("allclear"), append(status, "--data-dir", scratch(h.folder()))...)
	_, bare, err := timed(ctx, built("bench"), storePeer, scratch(h.folder()))
	if err := cmp.Or(statusErr, err); err != nil {
		return err
	}
	s, err := startService(ctx, h.folder(), kubeconfig, "--retain", "0")
	if err != nil {
		return err
	}
	defer s.stop()
	status = append(status, "--server", natsURL)
	_, served, statusErr := timed(ctx, built("allclear"), status...)
	s.awaitQuiet(ctx)
	_, settled, err := timed(ctx, built("allclear"), status...)
	h.status = append(h.status, took)
	h.bare = append(h.bare, bare)
	h.startUp = append(h.startUp, s.startUp)
	h.served = append(h.served, served)
	h.settled = append(h.settled, settled)
	return cmp.Or(statusErr, err)
}

// openStoreBarely starts NATS on a data folder, reads the message in the middle of the log, and stops.
func openStoreBarely(ctx context.Context, folder string) error {
	options := &server.Options{DontListen: true, StoreDir: folder, SyncAlways: true}
	if err := options.ProcessConfigString(`accounts: {ALLCLEAR: {jetstream: enabled, users: [{user: bench}]}}, no_auth_user: bench`); err != nil {
		return err
	}
	running, js, err := startNATS(options)
	if err != nil {
		return err
	}
	defer running.Shutdown()
	log, err := js.Stream(ctx, "ALLCLEAR_LOG")
	if err == nil {
		_, err = log.GetMsg(ctx, log.CachedInfo().State.LastSeq/2)
	}
	return err
}
