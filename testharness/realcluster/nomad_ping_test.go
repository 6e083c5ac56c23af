//go:build realcluster

package realcluster

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

func TestNomadMigrationOutlastsRefusedPings(t *testing.T) {
	onNomad(t, func(n nomad) {
		server, err := url.Parse(os.Getenv("NOMAD_ADDR"))
		must(t, err)
		var refusal atomic.Int32
		forward := httputil.NewSingleHostReverseProxy(server)
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if status := int(refusal.Load()); status != 0 && r.URL.Path == "/v1/client/stats" {
				http.Error(w, http.StatusText(status), status)
				return
			}
			forward.ServeHTTP(w, r)
		}))
		t.Cleanup(proxy.Close)
		heldBy := func(t *testing.T, statuses ...int) drain {
			t.Helper()
			refusal.Store(int32(statuses[0]))
			d := newAllclear(t, "NOMAD_ADDR="+proxy.URL).drain(t, nomadTarget)
			for _, status := range statuses {
				refusal.Store(int32(status))
				d.explains(t, "DataMigrating", "HTTP "+strconv.Itoa(status))
			}
			return d
		}

		n.run(t, "the client answers in the end", func(t *testing.T) {
			db := n.startJob(t, "db", movable, withMigratingDisk)
			d := heldBy(t, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusForbidden, http.StatusNotFound)
			refusal.Store(0)
			requireNomadClear(t, d.ends(t, exitComplete), "confirmed", db)
		})

		t.Run("the client is gone", func(t *testing.T) {
			n.startJob(t, "queue", movable, withMigratingDisk)
			d := heldBy(t, http.StatusTooManyRequests)
			d.until(t, "the queue's own copy to hold it", func(v verdict) bool {
				return slices.ContainsFunc(v.Blockers, func(b blocker) bool {
					return strings.Contains(b.Workload, "queue") && strings.Contains(b.Message, "HTTP")
				})
			})
			crash(t, node1)
			await(t, "the client to be gone", func() bool { _, err := n.api.Nodes().Stats(nodeID1, nil); return err != nil })
			refusal.Store(0)
			mentions(t, d.ends(t, exitFailed).Reason, "queue", "client was gone")
		})
	})
}
