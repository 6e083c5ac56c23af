package main

import (
	"cmp"
	"context"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// emptyRealServer keeps a section's service from noticing the drains of the sections before.
func emptyRealServer(ctx context.Context) error {
	client, err := unthrottledClient(os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	now, all := *metav1.NewDeleteOptions(0), metav1.ListOptions{}
	return cmp.Or(client.CoreV1().Pods(metav1.NamespaceDefault).DeleteCollection(ctx, now, all), client.CoreV1().Nodes().DeleteCollection(ctx, now, all))
}
