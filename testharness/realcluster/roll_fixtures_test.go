//go:build realcluster

package realcluster

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type rollStatus struct {
	ID, State       string
	Reason, Resumes string
	Done            int
	Attached        bool
	WaitsFor        []string
	Targets         []rollTarget
}

type rollTarget struct {
	Target                        struct{ Name string }
	Step, Reason, Drain           string
	StartedAt, ClearedAt, EndedAt time.Time
	Closed                        bool
	Harm                          []struct{ Kind, Workload string }
}

// target returns the entry of that node, or one with no step if the roll has none.
func (s rollStatus) target(node string) rollTarget {
	if i := slices.IndexFunc(s.Targets, func(entry rollTarget) bool { return entry.Target.Name == node }); i >= 0 {
		return s.Targets[i]
	}
	return rollTarget{}
}

func (a allclear) rolls(t *testing.T, flags ...string) []rollStatus {
	t.Helper()
	return printedJSON[[]rollStatus](t, a, 0, append([]string{"roll", "list"}, flags...)...)
}

func (a allclear) rollStatus(t *testing.T, id string) rollStatus {
	t.Helper()
	return printedJSON[rollStatus](t, a, 0, "roll", "status", id)
}

func (a allclear) newestRoll(t *testing.T) rollStatus {
	t.Helper()
	rolls := a.rolls(t)
	if len(rolls) == 0 {
		t.Fatal("there is no roll")
	}
	return a.rollStatus(t, rolls[0].ID)
}

// requireLeftOut requires that the newest roll and its command both say that a node was not done.
func (a allclear) requireLeftOut(t *testing.T, command *process, node string) {
	t.Helper()
	entry := a.newestRoll(t).target(node)
	equal(t, "the step of "+node, entry.Step, "left-out")
	equal(t, "whether it has a reason", entry.Reason != "", true)
	mentions(t, command.stderr.String(), node)
}

// rollCase is a subtest that touches only the nodes that it registers, and pods named after them.
type rollCase func(t *testing.T, k cluster)

// runRollCases overlaps cases in one cluster, since they mostly wait.
func (k cluster) runRollCases(t *testing.T, cases map[string]rollCase) {
	var running sync.WaitGroup
	slots := make(chan struct{}, 4)
	for name, body := range cases {
		running.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			t.Run(name, func(t *testing.T) { body(t, k) })
		})
	}
	running.Wait()
}

var ownServices atomic.Int32

// ownService is a service that may drain, on ports of its own, so that cases can overlap.
type ownService struct {
	*replica
	url    string
	client allclear
}

func (a allclear) serveApart(t *testing.T, flags ...string) ownService {
	t.Helper()
	r := newReplica(a, int(ownServices.Add(1)), append(flags, "--allow-drain")...).launch(t)
	url := "nats://" + r.flags[slices.Index(r.flags, "--listen")+1]
	return ownService{replica: r, url: url, client: allclear{flags: []string{"--server", url}}}
}

// reaches waits for a condition that must hold by the time that the command ends.
func (p *process) reaches(t *testing.T, what string, holds func() bool) {
	t.Helper()
	await(t, what, func() bool {
		exited := p.exited() // read first, since it may end right after it has made the condition true
		held := holds()
		if exited && !held {
			t.Fatalf("%s ended while the test waited for %s", p, what)
		}
		return held
	})
}

// waitsFor is awaitRoll for a command that must not end meanwhile.
func (p *process) waitsFor(t *testing.T, a allclear, words string) (status rollStatus) {
	t.Helper()
	p.reaches(t, "the roll to wait for "+words, func() bool {
		output, err := a.command(t.Context(), "roll", "list", "-o", "json").Output() // not spawned, or a failure would show every poll
		must(t, err)
		var rolls []rollStatus
		must(t, json.Unmarshal(output, &rolls))
		if len(rolls) > 0 {
			status = rolls[0]
		}
		return !p.exited() && strings.Contains(strings.Join(status.WaitsFor, "\n"), words)
	})
	return status
}

func (p *process) evicts(t *testing.T, k cluster, victim pod) {
	t.Helper()
	p.reaches(t, "the eviction of "+victim.name, func() bool { return k.evicted(t, victim) })
}

// writes waits until the command's hooks have written that many lines.
func (p *process) writes(t *testing.T, hooks hookLog, lines int) {
	t.Helper()
	p.reaches(t, fmt.Sprint(lines, " lines from its hooks"), func() bool { return len(hooks.lines()) >= lines })
}

// interrupt is Ctrl-C.
func (p *process) interrupt(t *testing.T) {
	t.Helper()
	p.signal(t, os.Interrupt)
	p.exits(t, exitDetached)
}

// fails waits for the command to end, with any code but 0.
func (p *process) fails(t *testing.T) *process {
	t.Helper()
	await(t, "the end of "+p.String(), p.exited)
	if p.cmd.ProcessState.Success() {
		t.Fatalf("%s exited 0", p)
	}
	return p
}

func (k cluster) evicted(t *testing.T, p pod) bool {
	t.Helper()
	record, err := k.api.CoreV1().Pods(namespace).Get(t.Context(), p.name, metav1.GetOptions{})
	must(t, err)
	return record.DeletionTimestamp != nil
}

// requireCordoned requires that just those nodes of a pool are cordoned.
func (k cluster) requireCordoned(t *testing.T, pool string, want ...string) {
	t.Helper()
	list, err := k.api.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{LabelSelector: pool, FieldSelector: "spec.unschedulable=true"})
	must(t, err)
	var got []string
	for _, node := range list.Items {
		got = append(got, node.Name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the cordoned nodes are %q, want %q", got, want)
	}
}

// playJoin adds a node to a pool of playPool's.
func (k cluster) playJoin(t *testing.T, pool, suffix string, ready corev1.ConditionStatus) string {
	t.Helper()
	label := strings.TrimPrefix(pool, "pool=")
	name := label + "-" + suffix
	_, err := k.api.CoreV1().Nodes().Create(t.Context(),
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": label}}}, metav1.CreateOptions{})
	must(t, err)
	k.playBoot(t, name, "first", ready)
	k.playLease(t, name)
	return name
}

func (k cluster) deleteNode(t *testing.T, name string) {
	t.Helper()
	must(t, k.api.CoreV1().Nodes().Delete(t.Context(), name, metav1.DeleteOptions{}))
}

// writesNameAndWaits is a hook that shows that it has begun, and ends once its target has been released.
func (h hookLog) writesNameAndWaits() string { return h.writesName() + ";" + h.waits() }

// writesNameAndFails is a hook that fails for each target that has not been released.
func (h hookLog) writesNameAndFails() string {
	return h.writesName() + fmt.Sprintf(`; [ -e %q/"$ALLCLEAR_TARGET_NAME" ]`, h)
}

const openWindow = "00:00-24:00 UTC"

// shutWindow opens in six hours.
func shutWindow() string {
	opens := time.Now().UTC().Add(6 * time.Hour)
	return opens.Format("15:04-") + opens.Add(time.Hour).Format("15:04") + " UTC"
}

// with returns a command line with more arguments. Of a flag that is given twice, the later counts.
func with(args []string, more ...string) []string { return slices.Concat(args, more) }
