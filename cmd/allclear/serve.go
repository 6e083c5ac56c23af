package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service"
	"github.com/allclear-io/allclear/internal/service/access"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/service/web"
	"github.com/allclear-io/allclear/internal/text/input"
	"github.com/allclear-io/allclear/internal/text/when"
)

type serveFlags struct {
	listen, http, nats    string
	replicas, maxRequests int

	users, tlsCert, tlsKey string

	allowDrain, requireNodeCheck bool
	notice, noticeCordons        bool
	rebind                       bool
	retain                       string
	stuckAfter                   time.Duration

	webhooks, alertWebhooks []string
	secretFile, slackFile   string

	guard guardSettings
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service, which notices drains and announces them",
		Example: `  allclear serve
  allclear serve -f service.yaml`,
		Long: `Run the service. It watches Kubernetes if it finds credentials, and Nomad if NOMAD_ADDR is set.
It only observes, unless given --allow-drain or --guard. Each flag has an ALLCLEAR_ variable.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serve(cmd.Context(), &f) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:4222", "HOST:PORT of the embedded NATS server")
	flags.StringVar(&f.http, "http", "127.0.0.1:8080", "HOST:PORT of the HTTP server")
	flags.StringVar(&f.nats, "nats", "", "URLs of an external NATS cluster, in place of the embedded server")
	flags.IntVar(&f.replicas, "stream-replicas", 0, "copies of each stream (default 3 on a NATS cluster, or else 1)")
	flags.IntVar(&f.maxRequests, "max-requests", 1000, "the most requests a second to the API server, and to Nomad")
	flags.BoolVar(&f.allowDrain, "allow-drain", false, "let requests cordon, evict and scale with the service's rights")
	flags.BoolVar(&f.notice, "notice", true, "observe the drains that other tools start")
	flags.BoolVar(&a.nodeConditions, "node-conditions", false, "keep the condition AllclearDrained on Kubernetes nodes; also Drained and DrainInProgress, unless another tool writes them")
	flags.BoolVar(&f.requireNodeCheck, "require-node-check", false, "announce no Kubernetes node as complete without its kubelet's own list")
	flags.StringVar(&f.users, "users", "", "file of users and their rights; needed to listen beyond loopback")
	flags.StringVar(&f.tlsCert, "tls-cert", "", "certificate for HTTP and the embedded NATS server")
	flags.StringVar(&f.tlsKey, "tls-key", "", "key of that certificate")
	flags.StringArrayVar(&f.webhooks, "webhook", nil, "URL that gets each outcome as a signed CloudEvent; may be repeated")
	flags.StringArrayVar(&f.alertWebhooks, "alert-webhook", nil, "URL that gets each alert as a signed CloudEvent, and no outcome; may be repeated")
	flags.DurationVar(&f.stuckAfter, "stuck-after", 15*time.Minute, "publish an alert for a drain that has been open this long; 0 for never")
	flags.BoolVar(&f.noticeCordons, "notice-cordons", false, "take every cordon for a drain, so that a cordoned node gets its all-clear once it is empty")
	flags.StringVar(&f.secretFile, "webhook-secret-file", "", "file with the secret that signs webhooks")
	flags.StringVar(&f.retain, "retain", "400d", "how long finished drains are kept; 0 keeps them for ever")
	flags.BoolVar(&f.rebind, "rebind", false, "let --cluster's name pass to this cluster from the one it is bound to")
	flags.StringVar(&f.slackFile, "slack-webhook-file", "", "file with the URL of a Slack webhook, which is told what is stuck, which rolls end and who is hurt")
	f.guard.add(flags)
	takeSettings(cmd)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

// configure reads everything that can be wrong before anything is started.
func (f *serveFlags) configure(nodeConditions bool) (*service.Service, *tls.Config, error) {
	if err := f.misuse(nodeConditions); err != nil {
		return nil, nil, err
	}
	retain, err := when.Duration(f.retain)
	if err != nil {
		return nil, nil, wire.Usagef("--retain: %v", err)
	}
	s := &service.Service{Notice: f.notice, NoticeCordons: f.noticeCordons, Rebind: f.rebind, StuckAfter: f.stuckAfter, Retain: retain}
	if err := f.loadUsers(s); err != nil {
		return nil, nil, err
	}
	if err := f.loadWebhooks(s); err != nil {
		return nil, nil, err
	}
	security, err := f.loadTLS()
	return s, security, err
}

func (f *serveFlags) misuse(nodeConditions bool) error {
	needsNotice := nodeConditions || f.noticeCordons || len(f.guard.parts) > 0
	switch {
	case f.stuckAfter < 0:
		return wire.Usagef("--stuck-after cannot be negative")
	case f.maxRequests < 1:
		return wire.Usagef("--max-requests must be at least 1")
	case needsNotice && !f.notice:
		return wire.Usagef("--node-conditions needs --notice, and so do --notice-cordons and --guard")
	}
	return nil
}

// loadUsers refuses to listen beyond loopback with none.
func (f *serveFlags) loadUsers(s *service.Service) (err error) {
	if f.users != "" {
		s.Users, err = access.Load(f.users)
		if err != nil {
			return err
		}
	}
	for flag, address := range map[string]string{"--listen": f.listen, "--http": f.http} {
		host, _, err := splitAddress(flag, address)
		if err != nil {
			return err
		}
		if !web.IsLoopback(host) && len(s.Users) == 0 {
			return wire.Usagef("%s %s is beyond loopback, which needs credentials: give --users", flag, address)
		}
	}
	return nil
}

func (f *serveFlags) loadWebhooks(s *service.Service) (err error) {
	var secret string
	if f.secretFile != "" {
		secret, err = input.Secret(f.secretFile)
		if err != nil {
			return err
		}
	}
	s.Webhooks, err = service.NewWebhooks(f.webhooks, secret)
	if err != nil {
		return wire.Usagef("%v", err)
	}
	s.AlertWebhooks, err = service.NewWebhooks(f.alertWebhooks, secret)
	if err != nil {
		return wire.Usagef("--alert-webhook: %v", err)
	}
	return f.loadSlack(s)
}

func (f *serveFlags) loadSlack(s *service.Service) error {
	if f.slackFile == "" {
		return nil
	}
	address, err := input.Secret(f.slackFile)
	if err != nil {
		return err
	}
	s.Slack, err = service.NewSlack(address)
	if err != nil {
		return wire.Usagef("--slack-webhook-file %s: %v", f.slackFile, err)
	}
	return nil
}

// loadTLS returns nil if no certificate is given.
func (f *serveFlags) loadTLS() (*tls.Config, error) {
	if f.tlsCert == "" {
		return nil, nil
	}
	chain, chainErr := input.Read(f.tlsCert)
	key, keyErr := input.Read(f.tlsKey)
	certificate, err := tls.X509KeyPair(chain, key)
	err = cmp.Or(chainErr, keyErr, err)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}

func splitAddress(flag, address string) (string, int, error) {
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", 0, wire.Usagef("%s %q is not HOST:PORT", flag, address)
	}
	return host, int(port), nil
}

func (a *app) serve(ctx context.Context, f *serveFlags) error {
	s, security, err := f.configure(a.nodeConditions)
	if err != nil {
		return err
	}
	guarding, err := f.guard.policy()
	if err != nil {
		return err
	}
	a.maxRequests = f.maxRequests
	s.Guarded, err = a.openGuard(&f.guard, guarding.Guard)
	if err != nil {
		return err
	}
	s.Orchestrators, err = a.orchestrators()
	if err != nil {
		return err
	}
	if len(s.Orchestrators) == 0 {
		a.log.Warn().Msg("found no kubeconfig and no NOMAD_ADDR, so only the history is served")
	}
	s.HTTP, err = net.Listen("tcp", f.http)
	if err != nil {
		return err
	}
	defer s.HTTP.Close()
	if security != nil {
		s.HTTP = tls.NewListener(s.HTTP, security)
	}
	var address string
	s.Conn, address, err = a.serveNATS(f, s, security)
	if err != nil {
		return err
	}
	store, err := a.openStore(ctx, s.Conn, f.replicas)
	if err != nil {
		return err
	}
	s.Store = store
	s.Engine = a.newEngine(store, intent(f.allowDrain))
	s.Engine.RequireNodeCheck = f.requireNodeCheck
	s.Engine.Guard = guarding
	s.Audit, err = a.openAudit(store)
	if err != nil {
		return err
	}
	a.log.Info().Str("nats", address).Stringer("http", s.HTTP.Addr()).Bool("allowDrain", f.allowDrain).Msg("serving")
	ctx, cancel := f.guard.lingering(ctx)
	defer cancel()
	return s.Run(ctx)
}

// serveNATS starts the embedded server or dials the external ones, and returns an address fit for the log.
func (a *app) serveNATS(f *serveFlags, s *service.Service, security *tls.Config) (*nats.Conn, string, error) {
	if f.nats != "" {
		conn, _, err := remote.Dial(f.nats, a.nats.options()...)
		if err != nil {
			return nil, "", err
		}
		return conn, conn.ConnectedAddr(), nil
	}
	folder, err := a.openFolder()
	if err != nil {
		return nil, "", err
	}
	options := &server.Options{TLSConfig: security, TLS: security != nil}
	options.Host, options.Port, _ = splitAddress("--listen", f.listen)
	if options.Port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s.DiskFault = folder.WriteFault
	s.DefuseDisk = folder.Defuse
	if err := folder.Own(options, s.Users); err != nil {
		return nil, "", err
	}
	conn, err := folder.Connect(remote.Options()...)
	return conn, folder.ClientURL(), err
}
