package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// PreStop is one container's preStop hook.
type PreStop struct {
	// Dir is the folder that the binary was installed to.
	Dir   string
	Name  string
	Peers []string
	// Command, if there is one, runs in place of the jobs' scripts.
	Command      []string
	JobsDir, Job string
	// Timeout cuts off this container's scripts, but not its wait for others. Zero means never.
	Timeout time.Duration
	// Arrival is how long a peer may take to begin its own hook.
	Arrival        time.Duration
	TerminationLog string
	// Misuse is what was wrong with the arguments. The scripts run all the same.
	Misuse error
	// Proc is where procfs is mounted.
	Proc string
	// Log must be safe for concurrent use.
	Log io.Writer
}

// Run runs the scripts and then waits for the peers. No fault in the barrier keeps a script from
// running. The error names everything that did not end well.
func (p PreStop) Run(ctx context.Context) error {
	out := log.New(p.Log, "allclear-hook: ", 0)
	results := &results{path: p.TerminationLog, log: out}
	// This also clears what an earlier run in this container left, and shows that the hook has run at all.
	results.save()
	if p.Misuse != nil {
		out.Print(p.Misuse)
		results.set(events.Script{Name: "arguments", Outcome: events.ScriptFailed, Detail: p.Misuse.Error()})
	}
	barrier, own, faults := p.arrive()
	if own != nil {
		defer own.close()
	}
	for i, fault := range faults {
		out.Print(fault)
		results.set(events.Script{Name: fmt.Sprintf("barrier:%d", i+1), Outcome: events.ScriptFailed, Detail: fault.Error()})
	}

	finished := make(chan struct{})
	go func() {
		defer close(finished)
		outcome := p.runScripts(ctx, out, results)
		if own != nil {
			tellPeers(ctx, out, own, outcome)
		}
	}()
	barrier.await(ctx, finished, func(peer string, state peerState) { notePeer(out, results, peer, state) })
	<-finished
	out.Printf("%s may stop", p.Name)
	return errors.Join(append(failures(results.scripts), ctx.Err())...)
}

func tellPeers(ctx context.Context, out *log.Logger, own *ownStamp, outcome events.ScriptOutcome) {
	own.awaitReplaced(ctx)
	if err := own.write(outcome); err != nil {
		out.Printf("cannot tell the peers: %v", err)
		own.file.Close() // Better to seem dead than to hold them for ever.
	}
}

func failures(scripts []events.Script) (errs []error) {
	for _, script := range scripts {
		if script.Outcome != events.ScriptDone {
			errs = append(errs, fmt.Errorf("%s %s: %s", script.Name, script.Outcome, script.Detail))
		}
	}
	return errs
}

// arrive joins the barrier as far as it can. The stamp is nil if the peers cannot be told.
func (p PreStop) arrive() (b barrier, own *ownStamp, faults []error) {
	if err := checkMarked(p.Dir); err != nil {
		return barrier{}, nil, []error{err}
	}
	if err := checkShared(p.Proc, p.Dir); err != nil {
		faults = append(faults, err)
	}
	var peers []string
	for _, peer := range others(p.Name, p.Peers) {
		if validName.MatchString(peer) {
			peers = append(peers, peer)
		} else {
			faults = append(faults, fmt.Errorf("%q in --peers is not a container's name", peer))
		}
	}
	b = newBarrier(p.Dir, peers, p.Arrival)
	if !validName.MatchString(p.Name) {
		return b, nil, append(faults, fmt.Errorf("--name %q is not a container's name, so no peer waits for it", p.Name))
	}
	if !slices.Contains(p.Peers, p.Name) {
		faults = append(faults, fmt.Errorf("%s is missing from --peers %q, so its peers may not wait for it", p.Name, strings.Join(p.Peers, ",")))
	}
	if readStamp(p.Dir, p.Name).alive {
		faults = append(faults, fmt.Errorf("another hook already runs as %s; each container needs its own --name", p.Name))
	}
	own, err := publish(p.Dir, p.Name, peers)
	if err != nil {
		faults = append(faults, fmt.Errorf("no peer waits for %s, which cannot leave its stamp: %w", p.Name, err))
	}
	return b, own, faults
}

func notePeer(out *log.Logger, results *results, peer string, state peerState) {
	detail, lost := map[peerState]string{peerAbsent: "never arrived", peerDied: "died part-way"}[state]
	out.Printf("peer %s: %s", peer, cmp.Or(detail, string(state)))
	if lost {
		results.set(events.Script{Name: "peer:" + peer, Outcome: events.ScriptFailed, Detail: detail})
	} else {
		results.withdraw("peer:" + peer) // It was only late.
	}
}

func (p PreStop) scripts() []script {
	if len(p.Command) > 0 {
		return []script{commandScript(p.Command)}
	}
	return boshScripts(p.JobsDir, p.Job)
}

// runScripts runs all at once and awaits all, as BOSH does. It returns a bad outcome if there is one.
func (p PreStop) runScripts(ctx context.Context, out *log.Logger, results *results) events.ScriptOutcome {
	if p.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, p.Timeout, fmt.Errorf("--timeout %s ran out", p.Timeout))
		defer cancel()
	}
	scripts := p.scripts()
	if len(scripts) == 0 {
		out.Printf("no drain script at %s/%s/bin/drain", p.JobsDir, cmp.Or(p.Job, "*"))
	}
	outcomes := make([]events.ScriptOutcome, len(scripts))
	var running sync.WaitGroup
	for i, script := range scripts {
		running.Go(func() { outcomes[i] = script.supervise(ctx, out, results) })
	}
	running.Wait()
	for _, bad := range []events.ScriptOutcome{events.ScriptFailed, events.ScriptCutOff} {
		if slices.Contains(outcomes, bad) {
			return bad
		}
	}
	return events.ScriptDone
}

// supervise records the script as cut off, afresh every second, until it knows better: a hook that
// is killed with its container cannot say so.
func (s script) supervise(ctx context.Context, out *log.Logger, results *results) events.ScriptOutcome {
	start := time.Now()
	record := func(outcome events.ScriptOutcome, detail string) events.Script {
		result := events.Script{Name: s.name, Outcome: outcome, Took: events.Duration(time.Since(start).Round(time.Millisecond)), Detail: detail}
		results.set(result)
		return result
	}
	const killed = "it was still running when its container ended"
	record(events.ScriptCutOff, killed)
	out.Printf("%s started", s.name)
	ended := make(chan error)
	go func() { ended <- s.run(ctx, log.New(out.Writer(), out.Prefix()+s.name+"| ", 0)) }()
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			record(events.ScriptCutOff, killed)
		case err := <-ended:
			result := record(judge(ctx, err))
			out.Print(strings.TrimSuffix(fmt.Sprintf("%s %s after %s: %s", s.name, result.Outcome, result.Took, result.Detail), ": "))
			return result.Outcome
		}
	}
}

func judge(ctx context.Context, err error) (outcome events.ScriptOutcome, detail string) {
	switch {
	case err == nil:
		return events.ScriptDone, ""
	case ctx.Err() != nil:
		return events.ScriptCutOff, context.Cause(ctx).Error()
	}
	return events.ScriptFailed, err.Error()
}
