//go:build realcluster

package realcluster

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"
)

// serverCount sums the API server's own samples of a metric whose labels match.
func (k cluster) serverCount(t *testing.T, metric, labels string) (sum int) {
	t.Helper()
	sample := regexp.MustCompile(`(?m)^` + metric + `\{[^}]*` + labels + `[^}]*\} (\d+)$`)
	for _, match := range sample.FindAllStringSubmatch(k.kubectl(t, "get", "--raw", "/metrics"), -1) {
		n, err := strconv.Atoi(match[1])
		must(t, err)
		sum += n
	}
	return sum
}

// ALLCLEAR_HELD sets the number of drains.
func TestHeldDrainsShareWatchesAndSendNoRequests(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		count, err := strconv.Atoi(cmp.Or(os.Getenv("ALLCLEAR_HELD"), "10"))
		must(t, err)
		r := startService(t)
		var nodes []string
		for i := range count {
			nodes = append(nodes, k.playNode(t, fmt.Sprint("held-", i)))
			k.playVolume(t, nodes[i], nodes[i])
		}
		k.kubectl(t, "taint", "nodes", "--all", karpenterTaint)
		for _, node := range nodes {
			await(t, "the volume to hold "+node, func() bool {
				drains := r.drains(t, node)
				return len(drains) == 1 && drains[0].blocker("VolumeAttached").Reason != ""
			})
		}
		watches := func() int {
			return k.serverCount(t, "apiserver_longrunning_requests", `resource="pods"[^}]*verb="WATCH"`)
		}
		// The API server has one of its own.
		await(t, "one watch of pods to serve all drains", func() bool { return watches() <= 2 })
		reads := func() int {
			return k.serverCount(t, "apiserver_request_total", `resource="(?:pods|nodes|volumeattachments|persistentvolume\w+|leases)"[^}]*verb="(?:GET|LIST)"`)
		}
		await(t, "five seconds with next to no reads", func() bool {
			before, began := reads(), time.Now()
			await(t, "time to pass", func() bool { return time.Since(began) > 5*time.Second })
			sent := reads() - before
			t.Logf("%d drains, %d watches of pods, %d reads in %s", count, watches(), sent, time.Since(began).Round(time.Second))
			return sent < 10
		})

		k.playDetach(t, nodes[0], nodes[0])
		r.completes(t, nodes[0], 1)
	}, "NODES=0")
}
