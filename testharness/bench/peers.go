package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	goruntime "runtime"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kubectl/pkg/drain"
)

// A peer is this program started again, so that its time and memory are a whole process's too.
const (
	libraryPeer  = "peer-library"
	informerPeer = "peer-informers"
	proverPeer   = "peer-prover"
	storePeer    = "peer-store"
)

func unthrottledClient(kubeconfig string) (*kubernetes.Clientset, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfig(config)
}

func drainWithLibrary(ctx context.Context, name string) error {
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	helper := &drain.Helper{Ctx: ctx, Client: client, GracePeriodSeconds: -1, IgnoreAllDaemonSets: true, Out: io.Discard, ErrOut: os.Stderr}
	if err := drain.RunCordonOrUncordon(helper, node, true); err != nil {
		return err
	}
	return drain.RunNodeDrain(helper, name)
}

// holdInformers answers each line of its input by collecting its garbage, and saying how many objects it has cached.
func holdInformers(ctx context.Context, kubeconfig string, proves bool) error {
	client, err := unthrottledClient(kubeconfig)
	if err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	nodes := factory.Core().V1().Nodes().Informer()
	pods := factory.Core().V1().Pods().Informer()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	if proves {
		if err := proveBarely(ctx, client, pods); err != nil {
			return err
		}
	}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		goruntime.GC()
		fmt.Println(len(nodes.GetStore().ListKeys()) + len(pods.GetStore().ListKeys()))
	}
	return input.Err()
}
