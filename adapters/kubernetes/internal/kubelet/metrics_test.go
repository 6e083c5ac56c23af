package kubelet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

func TestWhatAListIsWorthByItsMetrics(t *testing.T) {
	const own = "kubelet_node_name{node=\"n\"} 1\n"
	const counts = own + `kubelet_working_pods{config="orphan",lifecycle="sync",static=""} 1` + "\n" +
		`kubelet_working_pods{config="orphan",lifecycle="terminating",static=""} 2` + "\n"
	for name, c := range map[string]struct {
		status        int
		metrics, pod  string
		proves, holds bool
		report        selfReport
	}{
		"its own":                      {status: 200, metrics: counts, proves: true, holds: true, report: selfReport{3, true}},
		"before 1.27":                  {status: 200, metrics: own, proves: true, holds: true},
		"another's":                    {status: 200, metrics: "# x\nkubelet_node_name{node=\"m\"} 1\n", pod: "a-stranger"},
		"denied":                       {status: 403, proves: true, holds: true},
		"failing":                      {status: 500},
		"failing, with an unknown pod": {status: 500, pod: "a-stranger", holds: true},
		"failing, with its own pod":    {status: 500, pod: "a-daemon", proves: true, holds: true},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case !strings.Contains(r.URL.Path, "/proxy/"):
				w.Header().Set("Content-Type", "application/json")
				fmt.Fprint(w, `{"status":{"allowed":false}}`)
			case strings.HasSuffix(r.URL.Path, "/metrics"):
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.metrics)
			default:
				fmt.Fprintf(w, `{"kind":"PodList","items":[{"metadata":{"uid":%q}}]}`, c.pod)
			}
		}))
		config := &rest.Config{Host: server.URL}
		memory := fsm.Memory{
			Opened:    events.Opened{Target: events.Target{Kind: events.KindNode, Name: "n"}},
			Workloads: []events.Workload{{UID: "a-daemon", Host: "n", Rev: 1}},
		}
		m := NewMonitor(NewClient(clientset.NewForConfigOrDie(config), config), memory, pods.NewTracker(memory, nil), nil)
		answer, err := m.readWary(t.Context(), "n", kubeapi.ContactTimeout)
		report, _ := answer.report()
		if proves := m.identify("n", answer) == nil; proves != c.proves || (err == nil) != c.holds || report != c.report {
			t.Errorf("%s: proves a stop: %t; may hold the drain: %v; %+v", name, proves, err, report)
		}
		server.Close()
	}
}
