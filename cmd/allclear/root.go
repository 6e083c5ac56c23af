package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/store/embedded"
)

// app is what every command shares: the global flags, and the connections made from them.
type app struct {
	stdout, stderr io.Writer
	log            zerolog.Logger
	// started is set once the command line has been accepted. Any error before that is one of usage.
	started bool

	server, dataDir, cluster, logLevel string
	output                             format
	nats                               natsFlags
	kube                               *genericclioptions.ConfigFlags

	// targetArgs are the arguments of a command that takes settings, or else its files' targets.
	targetArgs []string

	verbosity                    int
	clusterGiven, nodeConditions bool
	// maxRequests is zero for no limit.
	maxRequests int

	// openWhole is set by a command that goes through the whole store, and opens the data folder for it.
	openWhole func(string, zerolog.Logger) (*embedded.Folder, error)

	mu       sync.Mutex
	adapters map[events.Orchestrator]port.Cluster
	closers  []func()
}

// format is a value of --output.
type format string

const (
	formatText  format = "text"
	formatJSON  format = "json"
	formatJSONL format = "jsonl"
	formatCSV   format = "csv"
)

// extraFormats is the annotation in which a command lists its formats beyond text and json.
const extraFormats = "formats"

func formatsOf(cmd *cobra.Command) []string {
	return append([]string{string(formatText), string(formatJSON)}, strings.Fields(cmd.Annotations[extraFormats])...)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "allclear",
		Short: "Tells you when a drain is really over, and how it knows",
		Long: `allclear tells you when a drain is really over, and how it knows.

Exit codes: 0 complete, 1 error, 2 usage, 3 timed out, 4 cancelled, 5 failed,
6 still open or would block, 130 interrupted.
Each global flag has a variable, such as ALLCLEAR_DATA_DIR for --data-dir.`,
		Example: `  allclear drain node/NAME && switch-off NAME
  allclear demo`,
		SilenceUsage: true, SilenceErrors: true, Version: version(),
		PersistentPreRunE: a.start,
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl allclear"}
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVarP(&a.server, "server", "s", "", "NATS URLs of allclear serve; without it the command keeps its own log in --data-dir")
	flags.StringVar(&a.dataDir, "data-dir", "", "folder of the embedded log (default $XDG_STATE_HOME/allclear)")
	flags.StringVar(&a.cluster, "cluster", "default", "name that labels drains and subjects; --context picks the Kubernetes cluster")
	flags.StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVarP((*string)(&a.output), "output", "o", string(formatText), "text or json; also jsonl for history, and csv for list")
	a.nats.register(flags)
	a.registerKubeFlags(flags)
	root.AddCommand(
		a.drainCommand(), a.waitCommand(), a.statusCommand(), a.historyCommand(), a.replayCommand(), a.listCommand(),
		a.checkCommand(), a.reportCommand(), a.rollCommand(), a.watchCommand(),
		a.cancelCommand(), a.attestCommand(), a.restoreCommand(), a.serveCommand(), a.natsConfigCommand(),
		a.backupCommand(), a.rebuildCommand(), a.verifyCommand(), a.pruneCommand(), a.demoCommand(), a.versionCommand(),
	)
	acceptDays(root)
	root.SetHelpFunc(printHelp)
	return root
}

// start completes and checks the global flags, before any command runs.
func (a *app) start(cmd *cobra.Command, args []string) (err error) {
	if err := readEnvironment(cmd); err != nil {
		return err
	}
	if takesSettings(cmd) {
		a.targetArgs, err = applySettings(cmd, args)
		if err != nil {
			return err
		}
	}
	if a.output == "table" {
		a.output = formatText
	}
	a.clusterGiven = cmd.Root().PersistentFlags().Changed("cluster")
	if err := a.checkFlags(cmd); err != nil {
		return err
	}
	a.noteIdleFlags(cmd.Flags())
	if err := a.startLog(cmd); err != nil {
		return err
	}
	a.warnOfIdleVariables(cmd)
	a.started = true
	return nil
}

func (a *app) checkFlags(cmd *cobra.Command) error {
	if err := cmd.ValidateRequiredFlags(); err != nil {
		return err
	}
	if err := cmd.ValidateFlagGroups(); err != nil {
		return err
	}
	formats := formatsOf(cmd)
	if !slices.Contains(formats, string(a.output)) {
		return wire.Usagef("%s has no output %q: use %s", cmd.Name(), a.output, strings.Join(formats, ", "))
	}
	if a.cluster == "" || len(a.cluster) > 128 {
		return wire.Usagef("--cluster needs a name of 1 to 128 bytes")
	}
	if strings.HasPrefix(a.server, "https://") || strings.HasPrefix(a.server, "http://") {
		return wire.Usagef("--server means the NATS address of allclear serve here, such as nats://HOST:4222; to pick a Kubernetes cluster, give --context or --kubeconfig")
	}
	return nil
}

func (a *app) startLog(cmd *cobra.Command) error {
	if a.verbosity >= 4 {
		a.logLevel = "debug"
	}
	level, err := zerolog.ParseLevel(a.logLevel)
	if err != nil {
		return wire.Usagef("--log-level %q: use debug, info, warn or error", a.logLevel)
	}
	var logs io.Writer = zerolog.ConsoleWriter{Out: a.stderr, NoColor: true, TimeFormat: time.TimeOnly}
	if cmd.Name() == "serve" {
		logs = a.stderr
	}
	a.log = zerolog.New(logs).Level(level).With().Timestamp().Logger()
	klog.SetLogger(logr.Discard()) // client-go's faults reach the user as errors and blockers
	cmd.SetContext(a.log.WithContext(cmd.Context()))
	return nil
}

func (a *app) close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}
