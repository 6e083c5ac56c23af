//go:build realcluster

package realcluster

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRollSteering(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runRollCases(t, map[string]rollCase{
			"--hook-timeout ends a post-drain hook":           postDrainHookTimesOut,
			"--hook-timeout ends a pre-drain hook":            preDrainHookTimesOut,
			"skip passes over a stuck node and a later one":   skipInARunningRoll,
			"skip lets a failed roll go on":                   skipInAFailedRoll,
			"skip reopens a node whose drain timed out":       skipAfterATimeout,
			"--hook-timeout ends a verify hook":               verifyHookTimesOut,
			"pause and abort keep their reasons":              reasonsAreKept,
			"--expect-replacement rolls no new node":          poolIsReplaced,
			"--expect-replacement waits for node and daemons": replacementIsAwaited,
			"status is the report":                            statusReports,
			"lists are paged":                                 rollsArePaged,
		})
	}, "NODES=0")
}

func postDrainHookTimesOut(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore", "--post-drain", hooks.writesNameAndWaits() + ";" + hooks.writes("end")}
	mentions(t, a.run(t, exitTimedOut, with(args, "--hook-timeout", "1s")...).stderr.String(), nodes[0], "--hook-timeout")
	k.requireCordoned(t, pool, nodes[0])

	hooks.release(t, nodes...) // A hook that had outlived its limit would now write a line too many.
	a.run(t, exitComplete, args...)
	hooks.requireLines(t, nodes[0], nodes[0], "end", nodes[1], "end")
}

func preDrainHookTimesOut(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	newAllclear(t).run(t, exitTimedOut, "drain", "-l", pool, "--hook-timeout", "1s", "--pre-drain", hooks.writesNameAndWaits())
	hooks.requireLines(t, nodes[0])
	k.requireCordoned(t, pool)
}

func verifyHookTimesOut(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	newAllclear(t).run(t, exitTimedOut, "drain", "-l", pool, "--restore", "--hook-timeout", "1s", "--verify", hooks.writesNameAndWaits())
	hooks.requireLines(t, nodes[0])
	k.requireCordoned(t, pool, nodes[0])
}

func skipInARunningRoll(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 3)
	a, hooks := newAllclear(t), newHookLog(t)
	stuck := k.playReadyPod(t, nodes[0]+"-stuck", nodes[0])
	p := a.start(t, "drain", "-l", pool, "--force", "--post-drain", hooks.writesName())
	p.evicts(t, k, stuck)
	id := a.newestRoll(t).ID
	mentions(t, a.start(t, "roll", "skip", id, "stranger").fails(t).stderr.String(), "stranger")

	a.run(t, 0, "roll", "skip", id, "node/"+nodes[1])
	a.run(t, 0, "roll", "skip", id, nodes[0])
	mentions(t, p.exits(t, exitTimedOut).stderr.String(), nodes[0], nodes[1])
	hooks.requireLines(t, nodes[2])
	k.requireCordoned(t, pool, nodes[2])
	status := a.rollStatus(t, id)
	equal(t, "the step of the stuck node", status.target(nodes[0]).Step, "set-aside")
	equal(t, "the step of the later node", status.target(nodes[1]).Step, "set-aside")
	a.run(t, exitCancelled, "status", nodes[0])
}

func skipInAFailedRoll(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore", "--post-drain", hooks.writesNameAndFails()}
	hooks.release(t, nodes[1])
	a.run(t, exitError, args...)

	a.run(t, 0, "roll", "skip", a.newestRoll(t).ID, nodes[0])
	a.run(t, exitTimedOut, args...)
	hooks.requireLines(t, nodes...)
	k.requireCordoned(t, pool, nodes[0]) // Nothing says what its hook has done to it.
	skipped := a.newestRoll(t).target(nodes[0])
	equal(t, "its step", skipped.Step, "set-aside")
	equal(t, "whether the report has it closed", skipped.Closed, true)
}

func skipAfterATimeout(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	k.playReadyPod(t, nodes[0]+"-stuck", nodes[0])
	args := []string{"drain", "-l", pool, "--force", "--max-down", "1", "--restore", "--post-drain", hooks.writesName()}
	a.run(t, exitTimedOut, with(args, "--timeout", outOfTime)...)

	a.run(t, 0, "roll", "skip", a.newestRoll(t).ID, nodes[0])
	a.run(t, exitTimedOut, args...)
	hooks.requireLines(t, nodes[1])
	k.requireCordoned(t, pool)
}

func reasonsAreKept(t *testing.T, k cluster) {
	pool, _ := k.playPool(t, 2)
	a := newAllclear(t)
	p := a.start(t, "drain", "-l", pool, "--window", shutWindow())
	id := p.waitsFor(t, a, "window").ID

	a.run(t, 0, "roll", "pause", id, "--reason", "the sale is on")
	mentions(t, a.rollStatus(t, id).Reason, "the sale is on")
	a.run(t, 0, "roll", "abort", id, "--reason", "a bad kernel")
	mentions(t, p.exits(t, exitCancelled).stderr.String(), "a bad kernel")
	mentions(t, a.run(t, 0, "roll", "status", id).stdout.String(), "aborted", "a bad kernel")
}

func poolIsReplaced(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	p := a.start(t, "drain", "-l", pool, "--max-down", "1", "--expect-replacement", "--post-drain", hooks.writesName())
	for i, node := range nodes {
		p.writes(t, hooks, i+1)
		k.deleteNode(t, node)
		p.waitsFor(t, a, node)
		hooks.requireLines(t, nodes[:i+1]...)
		k.playJoin(t, pool, "for-"+node, corev1.ConditionTrue)
	}
	p.exits(t, exitComplete)
	hooks.requireLines(t, nodes...)
	k.requireCordoned(t, pool)
	equal(t, "the number of nodes that are done", a.newestRoll(t).Done, 2)
}

func replacementIsAwaited(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 1)
	a, hooks := newAllclear(t), newHookLog(t)
	agent := "agent-of-" + strings.TrimPrefix(pool, "pool=")
	k.createDaemonSet(t, agent)
	daemon := controlledBy("DaemonSet", agent)
	old := k.playReadyPod(t, agent+"-old", nodes[0], daemon)
	args := []string{"drain", "-l", pool, "--expect-replacement", "--post-drain", hooks.writesName()}
	impatient := with(args, "--reboot-timeout", "1s")
	a.run(t, exitTimedOut, impatient...)

	k.deleteNode(t, nodes[0])
	must(t, k.api.CoreV1().Pods(namespace).Delete(t.Context(), old.name, *metav1.NewDeleteOptions(0)))
	k.playOneNode(t) // of another pool
	successor := k.playJoin(t, pool, "new", corev1.ConditionFalse)
	a.run(t, exitTimedOut, impatient...)

	k.playBoot(t, successor, "first", corev1.ConditionTrue)
	p := a.start(t, args...)
	p.waitsFor(t, a, agent)
	k.playReadyPod(t, agent+"-new", successor, daemon)
	p.exits(t, exitComplete)
	hooks.requireLines(t, nodes[0])
	k.requireCordoned(t, pool)
}

func ownedByJob(name string) podOption {
	return func(p *corev1.PodTemplateSpec) {
		controlledBy("Job", name)(p)
		p.OwnerReferences[0].APIVersion = "batch/v1"
		p.Spec.RestartPolicy = corev1.RestartPolicyNever
	}
}

// requireTimes requires that a target began, was clear and ended, in that order, and all after that moment.
func (entry rollTarget) requireTimes(t *testing.T, after time.Time) {
	t.Helper()
	times := []time.Time{after, entry.StartedAt, entry.ClearedAt, entry.EndedAt, time.Now()}
	if !slices.IsSortedFunc(times, time.Time.Compare) {
		t.Errorf("the times of %s are out of order: %v", entry.Target.Name, times)
	}
}

func statusReports(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a := newAllclear(t)
	a.run(t, exitComplete, "drain", k.playOneNode(t), "--post-drain", "true") // an older roll
	k.kubectl(t, "cordon", nodes[1])
	export := k.playReadyPod(t, "export", nodes[0], ownedByJob("export"))
	began := time.Now()
	p := a.start(t, "drain", "-l", pool, "--restore", "--post-drain", "true")
	p.evicts(t, k, export)
	k.playExit(t, export)
	p.exits(t, exitComplete)

	report := printedJSON[rollStatus](t, a, 0, "roll", "status")
	equal(t, "the roll that status shows by default", report.ID, a.rolls(t)[0].ID)
	harmed, closed := report.target(nodes[0]), report.target(nodes[1])
	harmed.requireTimes(t, began)
	closed.requireTimes(t, began)
	if len(harmed.Harm) != 1 || len(closed.Harm) != 0 {
		t.Fatalf("the harm is %v and %v, want one entry and none", harmed.Harm, closed.Harm)
	}
	equal(t, "the harm", harmed.Harm[0].Kind, "job-cut-off")
	equal(t, "whether the reopened node is closed", harmed.Closed, false)
	equal(t, "whether the node with another's cordon is closed", closed.Closed, true)
	mentions(t, a.run(t, 0, "roll", "status").stdout.String(), report.ID, nodes[0], nodes[1], "shop/export", "closed")

	said := strings.Split(strings.TrimSpace(p.stderr.String()), "\n")
	lastLines := strings.Join(said[len(said)-3:], "\n")
	mentions(t, lastLines, "shop/export", "closed", nodes[1])

	var listed []string
	for _, v := range printedJSON[[]verdict](t, a, 0, "list", "--roll", report.ID) {
		listed = append(listed, v.ID)
	}
	if want := []string{closed.Drain, harmed.Drain}; !slices.Equal(listed, want) {
		t.Errorf("list --roll gives %q, want %q", listed, want)
	}
}

func rollIDs(rolls []rollStatus) string {
	var ids []string
	for _, roll := range rolls {
		ids = append(ids, roll.ID)
	}
	return strings.Join(ids, " ")
}

func rollsArePaged(t *testing.T, k cluster) {
	_, nodes := k.playPool(t, 3)
	local := newAllclear(t)
	for _, node := range nodes {
		local.run(t, exitComplete, "drain", node, "--post-drain", "true")
	}
	all := local.rolls(t)
	if len(all) != 3 {
		t.Fatalf("there are %d rolls, want 3", len(all))
	}
	equal(t, "the step of the last node in the newest roll", all[0].target(nodes[2]).Step, "done")
	requirePages := func(way string, page func(before string) []rollStatus) {
		equal(t, "the first page of "+way, rollIDs(page("")), rollIDs(all[:2]))
		equal(t, "the second page of "+way, rollIDs(page(all[1].ID)), all[2].ID)
		equal(t, "the page after the last of "+way, rollIDs(page(all[2].ID)), "")
	}
	requirePages("a data folder", func(before string) []rollStatus { return local.rolls(t, "--limit", "2", "--before", before) })
	service := local.serveApart(t)
	requirePages("a service", func(before string) []rollStatus { return service.client.rolls(t, "--limit", "2", "--before", before) })
	requirePages("/v1/rolls", func(before string) (page []rollStatus) {
		body, _ := service.get(t, "/v1/rolls?limit=2&before="+before) // A refusal is no list.
		must(t, json.Unmarshal(body, &page))
		return page
	})
}
