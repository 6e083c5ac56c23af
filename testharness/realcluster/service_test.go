//go:build realcluster

package realcluster

import (
	"net/http"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Fixed ports are safe, because each test has a network namespace to itself.
const (
	natsAddress = "127.0.0.1:14222"
	httpAddress = "127.0.0.1:18080"
)

// serve starts the service on this user's data folder, and returns a user who talks to it.
func (a allclear) serve(t *testing.T, flags ...string) allclear {
	t.Helper()
	service := a.start(t, append([]string{"serve", "--listen", natsAddress, "--http", httpAddress}, flags...)...)
	client := http.Client{Timeout: patience}
	await(t, "the service to be ready", func() bool {
		if service.exited() {
			t.Fatal("the service exited")
		}
		response, err := client.Get("http://" + httpAddress + "/readyz")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
	return allclear{flags: []string{"--server", "nats://" + natsAddress}}
}

func connect(t *testing.T) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect("nats://"+natsAddress, nats.Timeout(patience))
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// subscribe makes a plain subscription to the service, in force by the time it returns.
func subscribe(t *testing.T, subject string) *nats.Subscription {
	t.Helper()
	conn := connect(t)
	subscription, err := conn.SubscribeSync(subject)
	must(t, err)
	must(t, conn.Flush())
	return subscription
}

// onlyOutcome reads the stream DRAIN with a durable consumer, and requires exactly one match.
func onlyOutcome(t *testing.T, subject string) verdict {
	t.Helper()
	js, err := jetstream.New(connect(t))
	must(t, err)
	consumer, err := js.CreateOrUpdateConsumer(t.Context(), "DRAIN", jetstream.ConsumerConfig{
		Durable: "switch-off", FilterSubject: subject, AckPolicy: jetstream.AckExplicitPolicy,
	})
	must(t, err)
	message, err := consumer.Next(jetstream.FetchMaxWait(patience))
	must(t, err)
	must(t, message.DoubleAck(t.Context()))
	info, err := consumer.Info(t.Context())
	must(t, err)
	equal(t, "the number of further outcomes", info.NumPending, 0)
	return parseVerdict(t, message.Data())
}
