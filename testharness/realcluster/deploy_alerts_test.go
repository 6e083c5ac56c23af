//go:build realcluster

package realcluster

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

func TestAlertRules(t *testing.T) {
	promtool := filepath.Join(cmp.Or(os.Getenv("RIG_HOME"), "/opt/rig"), "prometheus/usr/bin/promtool")
	if output, err := exec.Command(promtool, "test", "rules", "../../deploy/alerts_test.yaml").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	rules, err := os.ReadFile("../../deploy/alerts.yaml")
	must(t, err)
	tests, err := os.ReadFile("../../deploy/alerts_test.yaml")
	must(t, err)
	for _, rule := range regexp.MustCompile(`alert: (\w+)`).FindAllSubmatch(rules, -1) {
		mentions(t, string(tests), `alertname="`+string(rule[1])+`"`)
	}
}
