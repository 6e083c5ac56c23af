package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/allclear-io/allclear/internal/text/render"
)

// idleFlags are kubectl's, and are taken so that its command lines work. Each says why it changes nothing.
var idleFlags = map[string]string{
	"skip-wait-for-delete-timeout": "a pod that is skipped may still run, so allclear waits for proof; if its node is off, use allclear attest",
	"chunk-size":                   "allclear sizes its own lists",
	"request-timeout":              "allclear limits each request itself; --timeout limits the drain",
	"cache-dir":                    "allclear keeps no cache of the API",
	"match-server-version":         "allclear works with any supported version",
}

func (a *app) registerKubeFlags(flags *pflag.FlagSet) {
	a.kube = &genericclioptions.ConfigFlags{
		KubeConfig: new(""), Context: new(""), Namespace: new(""), Impersonate: new(""), ImpersonateGroup: new([]string), ImpersonateUID: new(""),
		AuthInfoName: new(""), BearerToken: new(""), Username: new(""), Password: new(""), CertFile: new(""), KeyFile: new(""),
		CAFile: new(""), TLSServerName: new(""), Insecure: new(false), DisableCompression: new(false),
	}
	a.kube.AddFlags(flags)
	flags.Lookup("namespace").Usage = "namespace of a workload target"
	flags.Lookup("as").Usage = "user to impersonate"
	flags.Lookup("as-group").Usage = "group to impersonate; may be repeated"
	flags.IntVarP(&a.verbosity, "v", "v", 0, "as in kubectl: 4 or more is --log-level debug")
	for name := range idleFlags {
		flags.String(name, "", "")
		flags.Lookup(name).Hidden = true
	}
	flags.Lookup("match-server-version").NoOptDefVal = "true"
	for _, name := range strings.Fields("as-uid username password client-certificate client-key certificate-authority tls-server-name insecure-skip-tls-verify disable-compression") {
		flags.Lookup(name).Hidden = true // the manual lists them
	}
}

func (a *app) noteIdleFlags(flags *pflag.FlagSet) {
	for _, name := range slices.Sorted(maps.Keys(idleFlags)) {
		if flags.Changed(name) {
			render.Linef(a.stderr, "--%s changes nothing: %s", name, idleFlags[name])
		}
	}
}

func (a *app) kubeOverrides() *clientcmd.ConfigOverrides {
	k := a.kube
	o := &clientcmd.ConfigOverrides{CurrentContext: *a.kube.Context}
	o.Context.Namespace = *k.Namespace
	o.Context.AuthInfo = *k.AuthInfoName
	o.AuthInfo.Token = *k.BearerToken
	o.AuthInfo.Username = *k.Username
	o.AuthInfo.Password = *k.Password
	o.AuthInfo.ClientCertificate = *k.CertFile
	o.AuthInfo.ClientKey = *k.KeyFile
	o.ClusterInfo.CertificateAuthority = *k.CAFile
	o.ClusterInfo.TLSServerName = *k.TLSServerName
	o.ClusterInfo.InsecureSkipTLSVerify = *k.Insecure
	o.ClusterInfo.DisableCompression = *k.DisableCompression
	return o
}

// bareVersion lets -v with no level print the version, as it did before it took one.
func bareVersion(args []string) []string {
	i := slices.Index(args, "-v")
	hasLevel := i+1 < len(args) && !strings.HasPrefix(args[i+1], "-")
	if i < 0 || hasLevel {
		return args
	}
	return slices.Replace(slices.Clone(args), i, i+1, "--version")
}
