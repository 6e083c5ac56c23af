package wire

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
)

// given returns the request of a command with those flags, each as name=value.
func given(flags ...string) (Request, error) {
	var request Request
	for _, option := range Options {
		for _, flag := range flags {
			text, named := strings.CutPrefix(flag, option.Name+"=")
			if !named {
				continue
			}
			if err := option.Set(&request.Policy, text); err != nil {
				return request, err
			}
			request.Named = append(request.Named, option.Name)
		}
	}
	return request, nil
}

func notDefault(option Option) string {
	switch option.Type {
	case Switch:
		return map[string]string{"true": "false", "false": "true"}[option.Default]
	case Duration:
		return "7s"
	case Integer:
		return "7"
	}
	return "presumed"
}

func TestEachFieldOfAPolicyHasAnOption(t *testing.T) {
	// The command decides Act, a roll Reopens, and a service Guard.
	covered := map[string]bool{"Act": true, "Reopens": true, "Guard": true}
	for _, option := range Options {
		var policy events.Policy
		if err := option.Set(&policy, notDefault(option)); err != nil {
			t.Fatalf("--%s: %v", option.Name, err)
		}
		if !option.differs(policy, events.Policy{}) {
			t.Errorf("--%s does not read the field that it writes", option.Name)
		}
		for field, value := range reflect.ValueOf(policy).Fields() {
			if !value.IsZero() {
				covered[field.Name] = true
			}
		}
	}
	for field := range reflect.TypeFor[events.Policy]().Fields() {
		if !covered[field.Name] {
			t.Errorf("no row of Options sets Policy.%s", field.Name)
		}
	}
}

func TestTheZeroPolicyHasTheDefaults(t *testing.T) {
	for _, option := range Options {
		var policy events.Policy
		err := option.Set(&policy, option.Default)
		if err != nil && option.Name != "deadline" || policy != (events.Policy{}) {
			t.Errorf("--%s=%s gives %+v, and error %v", option.Name, option.Default, policy, err)
		}
	}
}

func TestMisusedOptions(t *testing.T) {
	node := events.Target{Kind: events.KindNode, Name: "n1"}
	nomad := events.Target{Kind: events.KindNomadNode, Name: "n1"}
	pods := events.Target{Kind: events.KindPods, Selector: "app=web"}
	podsOnNode := events.Target{Kind: events.KindPods, Selector: "app=web", Node: "n1"}
	for _, c := range []struct {
		target      events.Target
		flags, want string
	}{
		{node, "gentle=true rules=[] require-node-check=true exclude-from-load-balancers=true", ""},
		{podsOnNode, "gentle=true", ""},
		{nomad, "gentle=true no-deadline=true", ""},
		{nomad, "force=true no-deadline=false", ""},
		{node, "settle=-1s", "cannot be negative"},
		{node, "accept=confirmed", "use attested or presumed"},
		{nomad, "deadline=0s", "above zero"},
		{nomad, "deadline=1s force=true", "only one of"},
		{nomad, "deadline=1s no-deadline=true", "only one of"},
		{nomad, "force=true no-deadline=true", "only one of"},
		{nomad, "require-node-check=true", "--require-node-check needs"},
		{podsOnNode, "exclude-from-load-balancers=true", "--exclude-from-load-balancers needs"},
		{node, "rules=[]", "--rules needs"},
		{nomad, "rules=[] gentle=true", "--rules needs"},
		{pods, "gentle=true", "--gentle needs a node"},
		{node, "gentle=true disable-eviction=true", "give one"},
		{nomad, "gentle=true deadline=1m", "means no deadline"},
	} {
		request, err := given(strings.Fields(c.flags)...)
		request.Target = c.target
		if err == nil {
			err = request.Misuse()
		}
		usage, refused := errors.AsType[*UsageError](err)
		if refused != (c.want != "") || refused && !strings.Contains(usage.Message, c.want) {
			t.Errorf("%s with %s: got %v, want %q", c.target, c.flags, err, c.want)
		}
	}
}

func TestDefaultsThatDependOnTheTarget(t *testing.T) {
	for _, c := range []struct {
		kind events.Kind
		flag string
		want events.Policy
	}{
		{events.KindNode, "", events.Policy{}},
		{events.KindPods, "", events.Policy{SkipVolumes: true}},
		{events.KindPods, "wait-volumes=true", events.Policy{}},
		{events.KindNode, "gentle=true", events.Policy{Gentle: true}},
		{events.KindNomadNode, "gentle=true", events.Policy{Gentle: true, KillAfter: noDeadline}},
	} {
		request, _ := given(c.flag)
		request.Target.Kind = c.kind
		if got := request.Effective(); got != c.want {
			t.Errorf("%s with %q: got %+v", c.kind, c.flag, got)
		}
	}
}

func TestConflictsAndDifferences(t *testing.T) {
	open, _ := given("settle=5s", "wait-volumes=false", "gentle=true")
	joiner, _ := given("settle=1s", "rules=[]", "force=true", "gentle=true")
	want := []string{"it runs without --force", "it has other --rules", "it has --settle=5s where you gave 1s"}
	if got := joiner.Conflicts(open.Policy); !slices.Equal(got, want) {
		t.Errorf("the conflicts are %q", got)
	}
	want = []string{"--gentle", "--settle=5s", "--wait-volumes=false"}
	if got := Differences(open.Policy, events.Policy{}); !slices.Equal(got, want) {
		t.Errorf("the differences are %q", got)
	}
}

func TestAFilesSettingYieldsToAnOpenDrain(t *testing.T) {
	request := Request{Defaults: []string{"force", "gentle"}}
	asked := events.Policy{Act: true, Force: true, Gentle: true, DeleteEmptyDir: true}
	if got := request.Yielded(asked, events.Policy{Act: true, Gentle: true}); !slices.Equal(got, []string{"it runs without --force"}) {
		t.Errorf("it yields %q", got)
	}
}

func TestAFilesSettingReplacesADefaultThatDependsOnTheTarget(t *testing.T) {
	request := Request{Target: events.Target{Kind: events.KindDeployment}, Defaults: []string{OptionWaitVolumes}}
	if request.Effective().SkipVolumes {
		t.Error("a workload's drain skips the volumes that its file asks for")
	}
}

func TestATeamsDefaultsForNodesDoNotRefuseAnOwner(t *testing.T) {
	ofTeam := events.Policy{Gentle: true, PodRules: "rules", ExcludeFromBalancers: true, BalancerDelay: 1}
	names := []string{"gentle", "rules", "exclude-from-load-balancers", "load-balancer-delay"}
	for name, test := range map[string]struct {
		kind            events.Kind
		named, defaults []string
		refused         bool
		want            events.Policy
	}{
		"a Deployment":          {kind: events.KindDeployment, defaults: names},
		"a Nomad job":           {kind: events.KindNomadJob, defaults: names},
		"a node":                {kind: events.KindNode, defaults: names, want: ofTeam},
		"a pod, which is moved": {kind: events.KindPod, defaults: names, want: ofTeam, refused: true},
		"given as flags":        {kind: events.KindDeployment, named: names, want: ofTeam, refused: true},
	} {
		request := Request{Target: events.Target{Kind: test.kind}, Policy: ofTeam, Named: test.named, Defaults: test.defaults}
		request.DropIdleDefaults()
		if err := request.Misuse(); (err != nil) != test.refused || request.Policy != test.want {
			t.Errorf("%s: got %+v, %v", name, request.Policy, err)
		}
	}
}

func TestAMisusedSettingIsTracedToItsFile(t *testing.T) {
	request := Request{Target: events.Target{Kind: events.KindPod}, Policy: events.Policy{Gentle: true}, Defaults: []string{"gentle"}}
	if err := request.Misuse(); err == nil || !strings.HasSuffix(err.Error(), "a file sets it, and --gentle=false takes that back") {
		t.Errorf("got %v", err)
	}
}
