package main

import (
	"bytes"
	"context"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"
)

const (
	storedRollPool  = "stored-roll"
	storedRollNodes = 3
)

// anyID matches the ID of a roll or of a drain.
var anyID = regexp.MustCompile(`\d{8}T\d{6}Z-[a-z2-7]{8}`)

// sampleRoll is a complete roll, and a backup that holds it with its drains.
type sampleRoll struct {
	id     string
	backup []byte
}

// storedRolls is a data folder with so many complete rolls.
type storedRolls struct {
	count int
	// middle is the ID of the roll that has as many before it as after it.
	middle          string
	served, unaided statusTimes
	// bare is how long NATS alone takes to open the folder.
	bare []time.Duration
}

// statusTimes are those of roll status, without and with an ID.
type statusTimes struct{ newest, byID []time.Duration }

func (s *storedRolls) folder() string { return fmt.Sprint("rolls-", s.count) }

func measureStoredRolls(ctx context.Context, results *table) error {
	sample, err := runSampleRoll(ctx)
	if err != nil {
		return err
	}
	few := &storedRolls{count: 100}
	many := &storedRolls{count: 1000}
	both := []*storedRolls{few, many}
	for _, s := range both {
		if err := s.fill(ctx, sample); err != nil {
			return err
		}
	}
	time.Sleep(historyAge)
	for range historyRounds { // in turns, so that other load falls on both alike
		for _, s := range both {
			if err := s.sample(ctx); err != nil {
				return err
			}
		}
	}
	compare := func(measure string, fewTimes, manyTimes []time.Duration) {
		base := median(fewTimes)
		took := median(manyTimes)
		results.add(row{measure + ", 1,000 stored rolls", "at most 1.2× that with 100", fmt.Sprintf("%s (%s)", span(took), times(took, base)),
			"100 rolls: " + span(base), 5*took <= 6*base, realServer})
	}
	compare("`roll status` through a service", few.served.newest, many.served.newest)
	compare("`roll status ID` through a service", few.served.byID, many.served.byID)
	compare("`roll status` that opens the data folder itself", few.unaided.newest, many.unaided.newest)
	compare("`roll status ID` that opens the data folder itself", few.unaided.byID, many.unaided.byID)
	results.note("NATS alone on that folder", "", fmt.Sprintf("%s; 100 rolls: %s", span(median(many.bare)), span(median(few.bare))), noServer)
	return nil
}

func runSampleRoll(ctx context.Context) (sample sampleRoll, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return sample, err
	}
	folder := "--data-dir=" + scratch(storedRollPool)
	file := scratch(storedRollPool + ".jsonl")
	drain := []string{"drain", "--post-drain", "true", "--restore", folder}
	for i := range storedRollNodes {
		k, err := newKubelet(ctx, client, fmt.Sprint(storedRollPool, "-", i), 0)
		if err != nil {
			return sample, err
		}
		drain = append(drain, k.node)
	}
	for _, args := range [][]string{drain, {"backup", file, folder}} {
		if _, _, err := timed(ctx, built("allclear"), args...); err != nil {
			return sample, err
		}
	}
	sample.id, _, err = timeRollStatus(ctx, folder)
	if err != nil {
		return sample, err
	}
	sample.backup, err = os.ReadFile(file)
	return sample, err
}

// copiedID returns what an ID becomes in the nth copy. It keeps the time, and enough of the rest to tell the IDs of one copy apart.
func copiedID(id string, n int) string {
	started, random, _ := strings.Cut(id, "-")
	number := base32.StdEncoding.EncodeToString([]byte{byte(n >> 8), byte(n)})[:4]
	return started + "-" + strings.ToLower(number) + random[:4]
}

// fill restores a backup that holds the sample many times, each under other IDs and of other nodes.
func (s *storedRolls) fill(ctx context.Context, sample sampleRoll) error {
	var backup bytes.Buffer
	for n := range s.count {
		renamed := bytes.ReplaceAll(sample.backup, []byte(storedRollPool), fmt.Append(nil, storedRollPool, "-", n))
		backup.Write(anyID.ReplaceAllFunc(renamed, func(id []byte) []byte { return []byte(copiedID(string(id), n)) }))
	}
	s.middle = copiedID(sample.id, s.count/2)
	file := scratch(s.folder() + ".jsonl")
	if err := os.WriteFile(file, backup.Bytes(), 0o600); err != nil {
		return err
	}
	_, _, err := timed(ctx, built("allclear"), "rebuild", "--from", file, "--data-dir", scratch(s.folder()))
	return err
}

func (s *storedRolls) sample(ctx context.Context) error {
	if err := s.unaided.add(ctx, s.middle, "--data-dir="+scratch(s.folder())); err != nil {
		return err
	}
	_, bare, err := timed(ctx, built("bench"), storePeer, scratch(s.folder()))
	if err != nil {
		return err
	}
	s.bare = append(s.bare, bare)
	running, err := startService(ctx, s.folder(), os.Getenv("KUBECONFIG"), "--retain", "0")
	if err != nil {
		return err
	}
	defer running.stop()
	running.awaitQuiet(ctx)
	return s.served.add(ctx, s.middle, "--server="+natsURL)
}

func (t *statusTimes) add(ctx context.Context, id, store string) error {
	_, newest, err := timeRollStatus(ctx, store)
	if err != nil {
		return err
	}
	_, byID, err := timeRollStatus(ctx, store, id)
	t.newest = append(t.newest, newest)
	t.byID = append(t.byID, byID)
	return err
}

// timeRollStatus returns the ID of the roll that was shown, which must be whole.
func timeRollStatus(ctx context.Context, args ...string) (id string, took time.Duration, _ error) {
	output, took, err := timed(ctx, built("allclear"), append([]string{"roll", "status", "-o", "json"}, args...)...)
	if err != nil {
		return "", 0, err
	}
	var status struct {
		ID   string
		Done int
	}
	if err := json.Unmarshal(output, &status); err != nil || status.Done != storedRollNodes {
		return "", 0, fmt.Errorf("roll status %v does not show a complete roll: %s", args, output)
	}
	return status.ID, took, nil
}
