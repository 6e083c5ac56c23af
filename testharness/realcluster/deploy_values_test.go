//go:build realcluster

package realcluster

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func renderChart(values ...string) (string, error) {
	settings := strings.Join(append(values, "usersSecret=users"), ",")
	output, err := exec.Command(helmProgram(), "template", "allclear", chartFolder, "--set", settings).CombinedOutput()
	return string(output), err
}

func TestChartValues(t *testing.T) {
	for _, mistyped := range []string{"alowDrain", "guard.enable", "slack.url"} {
		if output, err := renderChart(mistyped + "=true"); err == nil {
			t.Errorf("%s was accepted:\n%s", mistyped, output)
		}
	}

	const scaling = "resources: [deployments, statefulsets], verbs: [patch]"
	all, err := renderChart("allowDrain=true")
	must(t, err)
	mentions(t, all, scaling, "podAntiAffinity", "safe-to-evict-local-volumes")

	chart, err := renderChart("allowDrain=true", "scaleWorkloads=false", "slack.urlSecret=chat", "webhooks.alertUrlSecret=pager", "webhooks.secret=signing",
		"monitoring.serviceMonitor=true", "monitoring.loginSecret=scraper", "monitoring.rules=true", "monitoring.dashboard=true", "monitoring.labels.release=stack",
		"affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0].key=system")
	if err != nil || strings.Contains(chart, scaling) {
		t.Fatalf("error %v, or it may scale workloads:\n%s", err, chart)
	}
	mentions(t, chart, "pods/eviction", "--slack-webhook-file", `secretName: "chat"`, "ALLCLEAR_ALERT_WEBHOOK", `name: "pager"`, "nodeAffinity", "podAntiAffinity",
		"kind: ServiceMonitor", "alert: AllclearDrainStuck", "{{ $labels.cluster }}", "grafana_dashboard", "release: stack")
}

func TestTheDashboardAsksForMetricsThatExist(t *testing.T) {
	text, err := os.ReadFile(chartFolder + "/files/dashboard.json")
	must(t, err)
	equal(t, "it is JSON", json.Valid(text), true)
	source, err := os.ReadFile(repositoryRoot + "/internal/service/metrics.go")
	must(t, err)
	for _, metric := range regexp.MustCompile(`allclear_([a-z_]+?)(_bucket)?[{,]`).FindAllSubmatch(text, -1) {
		mentions(t, string(source), string(metric[1])+`"`)
	}
}
