package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const helpWidth = 120

// section is a heading of the help, with the commands or flags under it. The commonest come first.
type section struct{ heading, names string }

func (s section) members() []string { return strings.Fields(s.names) }

var commandSections = []section{
	{"Drain", "drain wait check roll cancel attest restore"},
	{"Look", "status history list report watch replay demo"},
	{"Run the service", "serve nats-config"},
	{"Look after the store", "backup rebuild verify prune"},
}

// flagSections has those that several commands share, or that one has many of. A command's others come first, under no more than "Flags".
var flagSections = []section{
	{"Targets", "selector pod-selector old all-namespaces"},
	{"The drain", "timeout gentle rules dry-run replace exclude-from-load-balancers load-balancer-delay"},
	{"Which pods are evicted", "force delete-emptydir-data ignore-daemonsets evict-daemonsets disable-eviction grace-period"},
	{"What complete needs", "wait-volumes wait-replacements require-node-check settle fail-on-killed accept"},
	{"Nomad", "deadline no-deadline ignore-system wait-data"},
	{"A roll's steps", "pre-drain post-drain expect-reboot expect-replacement wait-daemonsets verify restore hook-timeout reboot-timeout"},
	{"A roll's pace", "max-unavailable max-down by-zone window interval max-failures name restart"},
	{"Settings", "filename"},
}

var serveSections = []section{
	{"What it does", "allow-drain notice notice-cordons node-conditions require-node-check max-requests rebind"},
	{"The guard", "guard guard-nodes guard-patience rules guard-url guard-listen guard-image"},
	{"Telling others", "slack-webhook-file webhook alert-webhook webhook-secret-file stuck-after"},
	{"Listening", "listen http users tls-cert tls-key"},
	{"Keeping the log", "nats stream-replicas retain"},
	{"Settings", "filename"},
}

// The global flags. Every command accepts them all, and shows those that it uses.
const (
	kubeFlagNames  = "context kubeconfig as as-group user token"
	loginFlagNames = "nats-user nats-password nats-creds nats-ca nats-cert nats-key"
)

var (
	outputSection  = section{"Output", "output"}
	storeSection   = section{"Where the log is", "server data-dir " + loginFlagNames}
	labelSection   = section{"Where to look", "namespace cluster"}
	clusterSection = section{"Where to look", "namespace cluster " + kubeFlagNames}
	loggingSection = section{"Logging", "log-level v"}
)

func globalSections(cmd *cobra.Command) []section {
	if cmd.HasParent() && cmd.Parent().HasParent() {
		return []section{outputSection, {"Where to look", "cluster"}, storeSection}
	}
	switch cmd.Name() {
	case "drain", "wait", "check", "cancel", "attest", "restore", "status", "history":
		return []section{outputSection, clusterSection, storeSection, loggingSection}
	case "list", "report", "watch":
		return []section{outputSection, labelSection, storeSection}
	case "serve":
		return []section{clusterSection, {"Where the log is", "data-dir " + loginFlagNames}, loggingSection}
	case "backup", "rebuild":
		return []section{storeSection}
	case "prune":
		return []section{{"Where to look", "cluster"}, storeSection}
	case "verify":
		return []section{outputSection, storeSection}
	case "replay", "demo", "version":
		return []section{outputSection}
	}
	return nil
}

func printHelp(cmd *cobra.Command, _ []string) { fmt.Fprint(cmd.OutOrStdout(), helpOf(cmd)) }

func helpOf(cmd *cobra.Command) string {
	var help strings.Builder
	write := func(heading, body string) {
		if body != "" {
			fmt.Fprintf(&help, "%s:\n%s\n\n", heading, strings.TrimRight(body, "\n"))
		}
	}
	write("Examples", cmd.Example)
	fmt.Fprintf(&help, "%s\n\n", strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")))
	if cmd.HasAvailableSubCommands() {
		write("Usage", "  "+cmd.CommandPath()+" COMMAND [flags]")
		writeCommands(cmd, write)
		return help.String() + cmd.CommandPath() + " COMMAND --help shows a command's flags.\n"
	}
	write("Usage", "  "+cmd.UseLine())
	writeFlags(cmd, write)
	return strings.TrimSuffix(help.String(), "\n")
}

func writeCommands(parent *cobra.Command, write func(heading, body string)) {
	left := slices.DeleteFunc(slices.Clone(parent.Commands()), func(cmd *cobra.Command) bool { return !cmd.IsAvailableCommand() })
	take := func(names []string) (lines string) {
		for _, name := range names {
			if i := slices.IndexFunc(left, func(cmd *cobra.Command) bool { return cmd.Name() == name }); i >= 0 {
				lines += fmt.Sprintf("  %-12s %s\n", name, left[i].Short)
				left = slices.Delete(left, i, i+1)
			}
		}
		return lines
	}
	heading := "Commands"
	if !parent.HasParent() {
		heading = "Others"
		for _, s := range commandSections {
			write(s.heading, take(s.members()))
		}
	}
	var others []string
	for _, cmd := range left {
		others = append(others, cmd.Name())
	}
	write(heading, take(others))
}

func writeFlags(cmd *cobra.Command, write func(heading, body string)) {
	sections := flagSections
	if cmd.Name() == "serve" {
		sections = serveSections
	}
	var own []string
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		hasSection := slices.ContainsFunc(sections, func(s section) bool { return slices.Contains(s.members(), flag.Name) })
		if !hasSection && flag.Name != "help" {
			own = append(own, flag.Name)
		}
	})
	write("Flags", usages(cmd.LocalFlags(), own))
	for _, s := range sections {
		write(s.heading, usages(cmd.LocalFlags(), s.members()))
	}
	for _, s := range globalSections(cmd) {
		write(s.heading, usages(globalFlags(cmd), s.members()))
	}
}

// globalFlags returns them with the words that are true of this command.
func globalFlags(cmd *cobra.Command) *pflag.FlagSet {
	worded := pflag.NewFlagSet("", pflag.ContinueOnError)
	cmd.InheritedFlags().VisitAll(func(shared *pflag.Flag) {
		flag := *shared
		switch flag.Name {
		case "output":
			flag.Usage = "one of " + strings.Join(formatsOf(cmd), ", ")
		case "namespace":
			flag.Usage = cmp.Or(namespaceUsages[cmd.Name()], flag.Usage)
		}
		worded.AddFlag(&flag)
	})
	return worded
}

var namespaceUsages = map[string]string{
	"check":  "namespace of a workload target, or with no target the one to check",
	"list":   "only drains that had workloads in this namespace",
	"report": "only drains that had workloads in this namespace",
	"watch":  "only targets in this namespace",
	"serve":  "namespace of the guard's pods",
}

// usages describes those of the named flags that are in the set, in the order given.
func usages(set *pflag.FlagSet, names []string) string {
	shown := pflag.NewFlagSet("", pflag.ContinueOnError)
	shown.SortFlags = false
	for _, name := range names {
		if flag := set.Lookup(name); flag != nil {
			shown.AddFlag(flag)
		}
	}
	return shown.FlagUsagesWrapped(helpWidth)
}
