package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// floorRecordBytes is about what 30 pods take in a log's record, and in a verdict.
const floorRecordBytes = 10 << 10

// proveBarely has informers do the I/O that no proof can go without, and nothing else: no rules, no JSON, no read model.
func proveBarely(ctx context.Context, client *kubernetes.Clientset, pods cache.SharedIndexInformer) error {
	_, js, err := startNATS(&server.Options{Host: "127.0.0.1", SyncAlways: true, StoreDir: scratch("floor")})
	if err == nil {
		_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "floor", Subjects: []string{"log.*", floorOutcomes + "*"}})
	}
	if err != nil {
		return err
	}
	gone := map[string]int{}
	_, err = pods.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
		node := object.(*corev1.Pod).Spec.NodeName
		gone[node]++
		if gone[node] < podsPerWaveNode {
			return
		}
		go func() {
			if err := proveNode(ctx, client, js, node); err != nil {
				fmt.Fprintln(os.Stderr, "bench:", err)
				os.Exit(1)
			}
		}()
	}})
	return err
}

func proveNode(ctx context.Context, client *kubernetes.Clientset, js jetstream.JetStream, node string) error {
	var faults []error
	note := func(_ any, err error) { faults = append(faults, err) }
	core := client.CoreV1()
	record := make([]byte, floorRecordBytes)
	note(js.Publish(ctx, "log."+node, record))
	for _, path := range []string{"runningpods", "metrics"} {
		note(core.RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix(path).DoRaw(ctx))
	}
	note(client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{}))
	note(core.Nodes().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + node}))
	note(core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node}))
	note(js.Publish(ctx, "log."+node, record[:512]))
	note(js.Publish(ctx, floorOutcomes+node, record))
	return errors.Join(faults...)
}

const floorOutcomes = "proven."

func startNATS(options *server.Options) (*server.Server, jetstream.JetStream, error) {
	options.JetStream = true
	options.NoSigs = true
	running, err := server.NewServer(options)
	if err != nil {
		return nil, nil, err
	}
	running.Start()
	if !running.ReadyForConnections(time.Minute) {
		return nil, nil, errors.New("NATS did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(running))
	if err != nil {
		return nil, nil, err
	}
	js, err := jetstream.New(conn)
	return running, js, err
}

// endBarely ends a wave that a bare prover watches, and returns how long it takes until the last node is proven.
func (w wave) endBarely(ctx context.Context, window time.Duration) (time.Duration, error) {
	conn, err := nats.Connect(natsURL)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	outcomes, err := conn.SubscribeSync(floorOutcomes + "*")
	err = errors.Join(err, conn.Flush())
	if err != nil {
		return 0, err
	}
	began := w.end(window)
	for i := 0; i < w.size && err == nil; i++ {
		_, err = outcomes.NextMsgWithContext(ctx)
	}
	return time.Since(began), err
}
