//go:build realcluster

package realcluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsTrio is a three-server NATS cluster. Replicas reach it through relays, and the test directly.
type natsTrio struct {
	conn    *nats.Conn
	relays  []*relay
	configs map[string]string
	servers map[string]*process
}

func startNATSTrio(t *testing.T) *natsTrio {
	t.Helper()
	n := &natsTrio{configs: map[string]string{}, servers: map[string]*process{}}
	var direct []string
	for i := range 3 {
		name, folder, address := fmt.Sprintf("nats-%d", i), t.TempDir(), fmt.Sprintf("127.0.0.1:%d", 24220+i)
		n.configs[name] = filepath.Join(folder, "nats.conf")
		// Clients that learned the servers' own addresses would go round the relays.
		must(t, os.WriteFile(n.configs[name], fmt.Appendf(nil, `server_name: %s
listen: %q
jetstream { store_dir: %q, sync_interval: always }
cluster {
  name: rig, listen: "127.0.0.1:%d", no_advertise: true
  routes: ["nats://127.0.0.1:26220", "nats://127.0.0.1:26221", "nats://127.0.0.1:26222"]
}
`, name, address, folder, 26220+i), 0o644))
		n.start(t, name)
		n.relays, direct = append(n.relays, newRelay(t, address)), append(direct, address)
	}
	var err error
	n.conn, err = nats.Connect(strings.Join(direct, ","), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	must(t, err)
	t.Cleanup(n.conn.Close)
	n.await(t, "JetStream to elect a leader", func(ctx context.Context, js jetstream.JetStream) bool {
		_, err := js.AccountInfo(ctx)
		return err == nil
	})
	return n
}

func (n *natsTrio) start(t *testing.T, name string) {
	t.Helper()
	n.servers[name] = spawn(t, exec.Command(filepath.Join(os.Getenv("RIG_BIN"), "nats-server"), "-c", n.configs[name]))
}

func (n *natsTrio) urls() string {
	var urls []string
	for _, r := range n.relays {
		urls = append(urls, "nats://"+r.address)
	}
	return strings.Join(urls, ",")
}

// await gives each attempt a short time, because a request made during an election gets no answer.
func (n *natsTrio) await(t *testing.T, what string, holds func(context.Context, jetstream.JetStream) bool) {
	t.Helper()
	js, err := jetstream.New(n.conn)
	must(t, err)
	await(t, what, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		return holds(ctx, js)
	})
}

// leader names the server that leads a stream, which must have three copies.
func (n *natsTrio) leader(t *testing.T, name string) (server string) {
	t.Helper()
	n.await(t, "a leader of "+name, func(ctx context.Context, js jetstream.JetStream) bool {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			return false
		}
		equal(t, "the copies of "+name, stream.CachedInfo().Config.Replicas, 3)
		server = stream.CachedInfo().Cluster.Leader
		return server != ""
	})
	return server
}
