// Command karpenter runs Karpenter's own node termination controller and eviction queue, for the guard's tests.
// Its cloud has no machines: it prints the time at which it is told to end one. With the argument crd, it
// prints the definition of NodeClaim instead.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/karpenter/pkg/apis"
	karpenterv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/test/v1alpha1"
)

func main() {
	if slices.Equal(os.Args[1:], []string{"crd"}) {
		fmt.Printf("%s", apis.NodeClaimCRD)
		return
	}
	controllerruntime.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(controllerruntime.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	ctx = options.ToContext(ctx, &options.Options{CPURequests: 1000})
	config, err := controllerruntime.GetConfig()
	if err != nil {
		return err
	}
	manager, err := controllerruntime.NewManager(config, controllerruntime.Options{
		Metrics:     server.Options{BindAddress: "0"},
		BaseContext: func() context.Context { return ctx },
	})
	if err != nil {
		return err
	}
	recorder := events.NewRecorder(manager.GetEventRecorderFor("karpenter"))
	queue := terminator.NewQueue(manager.GetClient(), recorder)
	drainer := terminator.NewTerminator(clock.RealClock{}, manager.GetClient(), queue, recorder)
	controller := termination.NewController(clock.RealClock{}, manager.GetClient(), cloud{}, drainer, recorder)
	err = errors.Join(addIndexes(ctx, manager.GetFieldIndexer()), queue.Register(ctx, manager), controller.Register(ctx, manager))
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

// addIndexes adds those of Karpenter's operator that termination reads.
func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		indexer.IndexField(ctx, &corev1.Pod{}, "spec.nodeName", func(o client.Object) []string {
			return []string{o.(*corev1.Pod).Spec.NodeName}
		}),
		indexer.IndexField(ctx, &storagev1.VolumeAttachment{}, "spec.nodeName", func(o client.Object) []string {
			return []string{o.(*storagev1.VolumeAttachment).Spec.NodeName}
		}),
		indexer.IndexField(ctx, &karpenterv1.NodeClaim{}, "status.providerID", func(o client.Object) []string {
			return []string{o.(*karpenterv1.NodeClaim).Status.ProviderID}
		}),
	)
}

// cloud has the methods that termination calls. Karpenter's own fake would bring in its whole test environment.
type cloud struct{ cloudprovider.CloudProvider }

func (cloud) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&v1alpha1.TestNodeClass{}}
}

func (cloud) Get(context.Context, string) (*karpenterv1.NodeClaim, error) {
	return &karpenterv1.NodeClaim{}, nil
}

// Delete ends the machine at once, so Karpenter goes on to remove the node's finalizer.
func (cloud) Delete(context.Context, *karpenterv1.NodeClaim) error {
	fmt.Println(time.Now().Format(time.RFC3339Nano))
	return cloudprovider.NewNodeClaimNotFoundError(errors.New("the machine has ended"))
}
