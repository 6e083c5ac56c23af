package nomad

import (
	"context"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/internal/core/pace"
)

// This file holds what is asked of a node's own agent, which Nomad calls its client.

const (
	statsTimeout = 2 * time.Second
	// directTimeout is short, because many networks have no route to a client.
	directTimeout = time.Second
)

// ping asks the client through the servers. Their "ready" can be half a minute out of date, and
// StatusUpdatedAt is no heartbeat.
func (a *Adapter) ping(ctx context.Context, nodeID string) error {
	_, err := a.stats(ctx, nodeID)
	return err
}

// clientStats has the node's own time in nanoseconds, and its uptime in seconds at that time. A client
// renews both only once in each telemetry.collection_interval, so neither says anything about now.
type clientStats struct{ Timestamp, Uptime int64 }

func (s clientStats) uptime() time.Duration { return time.Duration(s.Uptime) * time.Second }

// bootTime is by the node's clock, and up to a second late.
func (s clientStats) bootTime() time.Time { return time.Unix(0, s.Timestamp).Add(-s.uptime()) }

func (a *Adapter) stats(ctx context.Context, nodeID string) (clientStats, error) {
	ctx, cancel := pace.Within(ctx, statsTimeout)
	defer cancel()
	options := query(ctx, "")
	options.Params = map[string]string{"node_id": nodeID}
	var stats clientStats
	_, err := a.client.Raw().Query("/v1/client/stats", &stats, options)
	return stats, err
}

// statsWithUptime has none if the client does not answer, or could not read its uptime.
func (a *Adapter) statsWithUptime(ctx context.Context, nodeID string) (stats clientStats, known bool) {
	stats, err := a.stats(ctx, nodeID)
	return stats, err == nil && stats.Uptime > 0
}

// maxKillTimeout returns the client's cap on any task's kill_timeout, or zero if it cannot be asked.
// Only its own address tells, and only to a token that may read agent.
func (a *Adapter) maxKillTimeout(ctx context.Context, node *api.Node) time.Duration {
	ctx, cancel := pace.Within(ctx, directTimeout)
	defer cancel()
	client, err := a.direct.GetNodeClient(node.ID, query(ctx, ""))
	if err != nil {
		return 0
	}
	var self struct {
		Config struct {
			Client struct{ MaxKillTimeout string }
		}
		Stats struct{ Client map[string]string }
	}
	if _, err := client.Raw().Query("/v1/agent/self", &self, query(ctx, "")); err != nil {
		return 0
	}
	if self.Stats.Client["node_id"] != node.ID {
		return 0 // an address such as 127.0.0.1 leads to another agent from here
	}
	timeout, err := time.ParseDuration(self.Config.Client.MaxKillTimeout)
	if err != nil {
		return 0
	}
	return timeout
}
