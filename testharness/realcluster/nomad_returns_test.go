//go:build realcluster

package realcluster

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
)

const (
	unrecordedWork = "unknown/unrecorded-work"
	// quickToKill has a client kill a slow task after this long. That is still far longer than a drain of an empty node takes.
	quickToKill = "MAX_KILL_TIMEOUT=15s"
)

// outlastsDisconnection keeps an allocation on record while its client is silent, and with it the node.
func outlastsDisconnection(j *nomadapi.Job) {
	j.TaskGroups[0].MaxClientDisconnect = new(time.Hour) //nolint:staticcheck // the tested releases know no other way
}

// collect has Nomad forget an allocation that it has written off, or that has ended.
func (n nomad) collect(t *testing.T, gone alloc) {
	t.Helper()
	await(t, "Nomad to collect it", func() bool {
		must(t, n.api.System().GarbageCollect())
		return !slices.ContainsFunc(n.allocations(t), func(a *nomadapi.AllocationListStub) bool { return a.ID == gone.uid })
	})
}

// purgeWhileSilent freezes the first client until Nomad has forgotten the allocation, whose task runs on.
func (n nomad) purgeWhileSilent(t *testing.T, api alloc) {
	t.Helper()
	freeze(t, node1)
	await(t, "the allocation to be lost", func() bool { return n.record(t, api).ClientStatus == nomadapi.AllocClientStatusLost })
	_, _, err := n.api.Jobs().Deregister(api.job, true, nil)
	must(t, err)
	n.collect(t, api)
}

// collectWhileDown is purgeWhileSilent for a node that Nomad then forgets too. It returns once the node is back.
func (n nomad) collectWhileDown(t *testing.T, api alloc) {
	t.Helper()
	n.purgeWhileSilent(t, api)
	// Collecting by force runs in the background, and takes the down node last.
	await(t, "Nomad to collect the node", func() bool {
		nodes, _, err := n.api.Nodes().PrefixList(nodeID1[:8])
		must(t, err)
		return len(nodes) == 0
	})
	thaw(t, node1)
	if os.Getenv("ACL") != "" {
		registerAgain(t)
	}
	await(t, "the node to be back", func() bool {
		node, _, err := n.api.Nodes().Info(nodeID1, nil)
		return err == nil && node.Status == nomadapi.NodeStatusReady
	})
}

// registerAgain changes the first client's metadata. Under ACLs the servers refuse a collected node's heartbeats,
// so its client comes back only once it has such a change to report.
func registerAgain(t *testing.T) {
	t.Helper()
	config := nomadapi.DefaultConfig()
	config.Address = "http://127.0.0.1:4656"
	client, err := nomadapi.NewClient(config)
	must(t, err)
	change := &nomadapi.NodeMetaApplyRequest{Meta: map[string]*string{"back": new("yes")}}
	await(t, "the client to take the change", func() bool {
		_, err := client.Nodes().Meta().Apply(change, nil)
		return err == nil
	})
}

// replaysInTheLastRelease requires that a release which knows nothing of returns comes to the same end from the drain's log.
func (a allclear) replaysInTheLastRelease(t *testing.T, v verdict) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "drain.jsonl")
	must(t, os.WriteFile(file, a.history(t, v), 0o644))
	replayed := allclear{release: secondRelease}.verdict(t, exitComplete, "replay", file)
	equal(t, "the evidence that it replays to", replayed.Evidence, v.Evidence)
}

func TestNomadClientReturnsWithCollectedWork(t *testing.T) {
	onNomad(t, func(n nomad) {
		// It is left running, because Nomad often loses a task that it stops just as its client returns.
		n.startJob(t, "edge", outlastsDisconnection, ofType(nomadapi.JobTypeSystem))
		api := n.startJob(t, "api", slow)
		n.purgeWhileSilent(t, api)
		a := newAllclear(t)
		d := a.drain(t, nomadTarget, "--ignore-system")
		d.blockedBy(t, "NodeUnreachable")

		thaw(t, node1)
		held := d.explains(t, "Unverified", "max_kill_timeout of 15s")
		equal(t, "what holds it", slices.ContainsFunc(held.Blockers, func(b blocker) bool { return b.Workload == unrecordedWork }), true)
		v := d.ends(t, exitComplete)
		requireNomadClear(t, v, "confirmed")
		a.replaysInTheLastRelease(t, v)
	}, quickToLose, quickToKill)
}

func TestNomadDrainBegunAfterAReturnWithCollectedWork(t *testing.T) {
	onNomad(t, func(n nomad) {
		api := n.startJob(t, "api", slow)
		n.collectWhileDown(t, api)
		await(t, "the client to begin the stop, after which it shows the task nowhere", api.asked)

		requireNomadClear(t, newAllclear(t).drain(t, nomadTarget).ends(t, exitComplete), "confirmed")

		// Its wait is over, so the node is like any other.
		later := newAllclear(t).verdict(t, exitComplete, "wait", nomadTarget, "--timeout", "20s")
		requireNomadClear(t, later, "confirmed")
	}, quickToLose, quickToKill, "NOMAD_VERSION=1.5.0")
}

func TestNomadReturnIsHeldUntilAttested(t *testing.T) {
	onNomad(t, func(n nomad) {
		api := n.startJob(t, "api", slow)
		a := newAllclear(t, n.token(t, "no-agent", `namespace "*" { capabilities = ["read-job"] }`, `node { policy = "write" }`))
		n.collectWhileDown(t, api)

		d := a.drain(t, nomadTarget)
		mentions(t, d.explains(t, "Unverified", "the servers had collected").blocker("Unverified").Message, "read agent", "--workload "+unrecordedWork)
		d.signal(t, os.Interrupt)
		d.exits(t, exitDetached)
		for _, r := range []release{firstRelease, secondRelease} {
			old := a.from(r).wait(t, nomadTarget)
			began := time.Now()
			drain{old.process, a, nomadTarget}.until(t, "the release to have read a few times", func(verdict) bool { return time.Since(began) > 4*time.Second })
			old.signal(t, os.Interrupt)
			old.exits(t, exitDetached)
		}

		d = a.drain(t, nomadTarget)
		d.explains(t, "Unverified", "the servers had collected")
		equal(t, "whether the task runs", api.running(), true)
		api.switchOff(t)
		a.run(t, 0, "attest", nomadTarget, "--workload", unrecordedWork, "--reason", "nothing runs there")
		v := d.ends(t, exitComplete)
		requireNomadClear(t, v, "attested")
		equal(t, "the number of workloads", len(v.Workloads), 0)
		a.replaysInTheLastRelease(t, v)
	}, quickToLose, "ACL=1")
}

// hidingRelay returns the NOMAD_ADDR variable of a relay that leaves every allocation out of a node's list once
// it is told to. Nomad 1.7 and later do that to those of a purged job.
func hidingRelay(t *testing.T) (variable string, hide func()) {
	t.Helper()
	server, err := url.Parse(os.Getenv("NOMAD_ADDR"))
	must(t, err)
	var hiding atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.FlushInterval = -1
	proxy.ModifyResponse = func(response *http.Response) error {
		if !hiding.Load() || !strings.HasSuffix(response.Request.URL.Path, "/allocations") {
			return nil
		}
		response.Body.Close()
		response.Body = io.NopCloser(strings.NewReader("[]"))
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
		return nil
	}
	relay := httptest.NewServer(proxy)
	t.Cleanup(relay.CloseClientConnections)
	return "NOMAD_ADDR=" + relay.URL, func() { hiding.Store(true) }
}

func TestNomadPurgedAllocations(t *testing.T) {
	onNomad(t, func(n nomad) {
		n.run(t, "one is counted once", func(t *testing.T) {
			api := n.startJob(t, "api", slow, func(j *nomadapi.Job) { j.TaskGroups[0].Tasks[0].KillTimeout = new(10 * time.Second) })
			address, hide := hidingRelay(t)
			a := newAllclear(t, address)
			d := a.drain(t, nomadTarget, "--accept", "presumed")
			d.reports(t, api.uid, "stopping")
			hide()
			_, _, err := n.api.Jobs().Deregister(api.job, true, nil)
			must(t, err)

			v := d.ends(t, exitComplete)
			requireNomadClear(t, v, "presumed", api)
			equal(t, "the number of workloads", len(v.Workloads), 1)

			// The client keeps its own record of the allocation, which is no work for a drain that never saw it.
			requireNomadClear(t, newAllclear(t, address).wait(t, nomadTarget).ends(t, exitComplete), "confirmed")
		})

		n.run(t, "its node inherits one that its job's drain left stopping", func(t *testing.T) {
			db := n.startJob(t, "db", slow)
			address, hide := hidingRelay(t)
			a := newAllclear(t, address)
			a.drain(t, "nomad-job/db").cancelOnce(t, db.uid, "stopping")
			hide()
			_, _, err := n.api.Jobs().Deregister(db.job, true, nil)
			must(t, err)

			a.drain(t, nomadTarget).explains(t, "Unverified", "purged")
			equal(t, "whether the task runs", db.running(), true)
		})
	})
}
