package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The first singleApps pods are each a Deployment of one. The rest belong to Deployments that are spread over the nodes.
const (
	singleApps    = 2000
	spreadApps    = 8000
	appNamespaces = 200
	checkedPods   = fleetNodes * podsPerWaveNode
	checkRounds   = 3
	templateHash  = "7d9c6b5f48"
)

func appOf(p int) int {
	if p%(checkedPods/singleApps) == 0 {
		return p / (checkedPods / singleApps)
	}
	return singleApps + p%spreadApps
}

func appMeta(app int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: fmt.Sprint("team-", app%appNamespaces), Name: fmt.Sprint("app", app)}
}

func appSelector(app int) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": appMeta(app).Name}}
}

func ownedByApp(pod *corev1.Pod, p int) { giveToApp(pod, appOf(p)) }

func giveToApp(pod *corev1.Pod, number int) {
	app := appMeta(number)
	pod.Namespace = app.Namespace
	pod.Labels = maps.Clone(pod.Labels)
	pod.Labels["app.kubernetes.io/name"] = app.Name
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app.Name + "-" + templateHash, Controller: new(true)}}
}

func ownersOf(app int, count int32, template corev1.Pod) (appsv1.Deployment, appsv1.ReplicaSet) {
	meta := appMeta(app)
	pods := corev1.PodTemplateSpec{Spec: template.Spec}
	set := appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Replicas: &count, Selector: appSelector(app), Template: pods}}
	set.Name += "-" + templateHash
	set.Spec.Selector.MatchLabels[appsv1.DefaultDeploymentUniqueLabelKey] = templateHash
	set.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: meta.Name, Controller: new(true)}}
	return appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &count, Template: pods}}, set
}

// appRoutes serves the apps' own objects. Each that is spread has a budget.
func appRoutes(routes *http.ServeMux, template corev1.Pod) {
	replicas := make([]int32, singleApps+spreadApps)
	for p := range checkedPods {
		replicas[appOf(p)]++
	}
	var deployments appsv1.DeploymentList
	var sets appsv1.ReplicaSetList
	var budgets policyv1.PodDisruptionBudgetList
	var services corev1.ServiceList
	for app, count := range replicas {
		meta := appMeta(app)
		deployment, set := ownersOf(app, count, template)
		deployments.Items = append(deployments.Items, deployment)
		services.Items = append(services.Items, corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: appSelector(app).MatchLabels}})
		sets.Items = append(sets.Items, set)
		if count > 1 {
			budgets.Items = append(budgets.Items, policyv1.PodDisruptionBudget{
				ObjectMeta: meta,
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: appSelector(app), MaxUnavailable: new(intstr.FromInt32(1))},
				Status:     policyv1.PodDisruptionBudgetStatus{ExpectedPods: count, CurrentHealthy: count, DesiredHealthy: count - 1, DisruptionsAllowed: 1},
			})
		}
	}
	serve := func(path, apiVersion, kind string, list message) {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { reply(w, apiVersion, kind, list) })
	}
	serve("/apis/apps/v1/deployments", "apps/v1", "DeploymentList", &deployments)
	serve("/apis/apps/v1/replicasets", "apps/v1", "ReplicaSetList", &sets)
	serve("/apis/policy/v1/poddisruptionbudgets", "policy/v1", "PodDisruptionBudgetList", &budgets)
	serve("/api/v1/services", "v1", "ServiceList", &services)
	serve("/api/v1/resourcequotas", "v1", "ResourceQuotaList", &corev1.ResourceQuotaList{})
	serve("/apis/networking.k8s.io/v1/networkpolicies", "networking.k8s.io/v1", "NetworkPolicyList", &networkingv1.NetworkPolicyList{})
}

var nodeRoom = corev1.ResourceList{"cpu": resource.MustParse("64"), "memory": resource.MustParse("256Gi"), "pods": resource.MustParse("110")}

func measureCheck(ctx context.Context, results *table) error {
	m, err := newModel(fleetNodes, podsPerWaveNode)
	if err != nil {
		return err
	}
	m.own = ownedByApp
	m.room = nodeRoom
	cluster := &standIn{model: m}
	routes := cluster.routes()
	appRoutes(routes, m.template)
	if err := cluster.serve(ctx, "check", routes); err != nil {
		return err
	}
	for _, run := range []struct {
		flag    string
		outages int
	}{{"--gentle=false", singleApps}, {"--gentle", 0}} {
		var bare, took []time.Duration
		var peak int64
		for range checkRounds {
			listed, err := listBarely(ctx, cluster.kubeconfig)
			if err != nil {
				return err
			}
			checked, memory, err := timeCheck(ctx, cluster.kubeconfig, run.flag, run.outages)
			if err != nil {
				return err
			}
			bare = append(bare, listed)
			took = append(took, checked)
			peak = max(peak, memory)
		}
		results.add(row{"`check -A " + run.flag + "` on 5,000 nodes and 150,000 pods", "at most 2× a bare list",
			fmt.Sprintf("%s (%s)", span(median(took)), times(median(took), median(bare))), "bare list " + span(median(bare)), median(took) <= 2*median(bare), fakeServer})
		results.add(row{"The same, peak memory", "500 MiB", mebibytes(peak), "", peak <= 500<<20, fakeServer})
	}
	return nil
}

// listBarely reads all pods a page at a time, and keeps none.
func listBarely(ctx context.Context, kubeconfig string) (time.Duration, error) {
	client, err := unthrottledClient(kubeconfig)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	options := metav1.ListOptions{Limit: 1000}
	for {
		page, err := client.CoreV1().Pods("").List(ctx, options)
		if err != nil || page.Continue == "" {
			return time.Since(began), err
		}
		options.Continue = page.Continue
	}
}

// timeCheck fails unless the command finds exactly so many outages, and nothing worse.
func timeCheck(ctx context.Context, kubeconfig, flag string, outages int) (took time.Duration, peak int64, _ error) {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, built("allclear"), "check", "-A", flag, "--kubeconfig", kubeconfig)
	cmd.Stdout = &output
	cmd.Stderr = &output
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, 0, err
	}
	for memory, err := peakMemory(cmd); err == nil && memory > 0; memory, err = peakMemory(cmd) {
		peak = memory
		time.Sleep(10 * time.Millisecond)
	}
	_ = cmd.Wait() // it exits 6 for an outage
	took = time.Since(began)
	want := fmt.Sprintf(": %d outage, %d unharmed;", outages, singleApps+spreadApps-outages)
	if outages == 0 {
		want = fmt.Sprintf(": %d unharmed;", singleApps+spreadApps)
	}
	if !bytes.Contains(output.Bytes(), []byte(want)) {
		return 0, 0, fmt.Errorf("check does not say %q: %s", want, output.Bytes()[max(0, output.Len()-500):])
	}
	return took, peak, nil
}
