package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/embedded"
)

// natsFlags are the credentials for --server, and for serve --nats.
type natsFlags struct{ user, password, creds, ca, cert, key string }

func (f *natsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.user, "nats-user", "", "NATS user")
	flags.StringVar(&f.password, "nats-password", "", "NATS password; ALLCLEAR_NATS_PASSWORD keeps it out of the process list")
	flags.StringVar(&f.creds, "nats-creds", "", "NATS credentials file")
	flags.StringVar(&f.ca, "nats-ca", "", "certificate authority of the NATS servers")
	flags.StringVar(&f.cert, "nats-cert", "", "client certificate for NATS")
	flags.StringVar(&f.key, "nats-key", "", "key of the client certificate")
}

func (f *natsFlags) options() []nats.Option {
	var options []nats.Option
	if f.user != "" {
		options = append(options, nats.UserInfo(f.user, f.password))
	}
	if f.creds != "" {
		options = append(options, nats.UserCredentials(f.creds))
	}
	if f.ca != "" {
		options = append(options, nats.RootCAs(f.ca))
	}
	if f.cert != "" || f.key != "" {
		options = append(options, nats.ClientCert(f.cert, f.key))
	}
	return options
}

// session is a command's way to the log: through its own engine, or through allclear serve.
type session struct {
	conn    *nats.Conn
	store   *jetstream.Store
	service wire.Service
	// engine is nil with --server.
	engine *engine.Engine
}

// intent says whether a command may change a cluster.
type intent bool

const (
	observing intent = false
	acting    intent = true
)

func (a *app) connect(ctx context.Context, intent intent) (*session, error) {
	if a.server != "" {
		conn, user, err := remote.Dial(a.server, a.nats.options()...)
		if err != nil {
			return nil, err
		}
		a.closers = append(a.closers, conn.Close)
		store, err := jetstream.New(conn)
		return &session{conn: conn, store: store, service: &remote.Caller{Conn: conn, Store: store, Cluster: a.cluster, User: user}}, err
	}
	folder, err := a.openFolder()
	if err != nil {
		return nil, err
	}
	conn, err := folder.Connect(remote.Options()...)
	if err != nil {
		return nil, err
	}
	store, err := a.openStore(ctx, conn, 1)
	if err != nil {
		return nil, err
	}
	e := a.newEngine(store, intent)
	return &session{conn: conn, store: store, service: e, engine: e}, nil
}

func (a *app) newEngine(store *jetstream.Store, intent intent) *engine.Engine {
	return &engine.Engine{Store: store, Publisher: project.Publisher{Store: store}, Cluster: a.cluster, Adapter: a.adapter, MayAct: bool(intent)}
}

// openStore takes charge of the connection. With zero replicas, it picks what suits the server.
func (a *app) openStore(ctx context.Context, conn *nats.Conn, replicas int) (*jetstream.Store, error) {
	a.closers = append(a.closers, conn.Close)
	if replicas == 0 {
		replicas = 1
		if conn.ConnectedClusterName() != "" {
			replicas = 3
		}
	}
	store, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	err = journal.Retry(ctx, func() error {
		err := store.Prepare(ctx, replicas)
		if errors.As(err, new(*jetstream.UnsafeError)) {
			return port.Permanent(err)
		}
		return err
	})
	return store, err
}

func (a *app) dataFolder() (string, error) {
	if a.dataDir != "" {
		return a.dataDir, nil
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "allclear"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no data folder: give --data-dir: %w", err)
	}
	return filepath.Join(home, ".local", "state", "allclear"), nil
}

// madeDataFolder is for files that a command keeps there also when the log is elsewhere.
func (a *app) madeDataFolder() (string, error) {
	folder, err := a.dataFolder()
	if err != nil {
		return "", err
	}
	return folder, os.MkdirAll(folder, 0o700)
}

func (a *app) openFolder() (*embedded.Folder, error) {
	path, err := a.dataFolder()
	if err != nil {
		return nil, err
	}
	open := a.openWhole
	if open == nil {
		open = embedded.Open
	}
	folder, err := open(path, a.log)
	if err == nil {
		folder.ReadsAll = a.openWhole != nil
		a.dataDir = folder.Path()
		a.closers = append(a.closers, folder.Close)
	}
	return folder, err
}

// load reads a drain as it stands now.
func (s *session) load(ctx context.Context, id string) (*journal.Journal, error) {
	if s.engine != nil {
		return s.engine.Current(ctx, id)
	}
	return journal.Load(ctx, s.store, id)
}

// attend follows a drain to its outcome, and runs it unless a service does. With an error, the verdict is the latest.
func (s *session) attend(ctx context.Context, id string, changed func(*journal.Journal, error)) (events.Verdict, error) {
	if s.engine == nil {
		verdict, err := journal.Follow(ctx, s.store, id, changed)
		if err != nil {
			return verdict, err
		}
		return s.awaitUndo(ctx, verdict), nil
	}
	following, stop := context.WithCancel(ctx)
	defer stop()
	ran := make(chan error, 1)
	var undone events.Verdict
	go func() {
		var err error
		undone, err = s.engine.Run(following, id)
		if errors.Is(err, engine.ErrOwed) { // the verdict shows that
			err = nil
		}
		ran <- err
		if err != nil {
			stop()
		}
	}()
	verdict, err := journal.Follow(following, s.store, id, changed)
	if err != nil {
		stop()
	}
	// The outcome is announced by the engine, which must not be cut short.
	runErr := <-ran
	if verdict.State.Ended() && undone.State.Ended() {
		verdict.Owed = undone.Owed
	}
	if runErr != nil && !errors.Is(runErr, context.Canceled) {
		return verdict, runErr
	}
	return verdict, err
}

// awaitUndo gives a service a moment to undo what the drain's end has made due, so that the verdict lists only what is left.
func (s *session) awaitUndo(ctx context.Context, verdict events.Verdict) events.Verdict {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	untried := func(change events.Change) bool { return change.Due && change.Fault == "" }
	for slices.ContainsFunc(verdict.Owed, untried) && pace.Pause(ctx, 50*time.Millisecond) {
		if j, err := journal.Load(ctx, s.store, verdict.ID); err == nil {
			verdict.Owed = j.Drain.Owed()
		}
	}
	return verdict
}
