package embedded

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/internal/service/access"
)

const (
	// localUser is the NATS user of processes that can read the data folder.
	localUser = "allclear-local"

	joinTimeout = 10 * time.Second
	probeBytes  = 64 << 10
)

// Folder is a data folder. The process that holds its lock runs the server; the others reach it
// through a socket, and one of them takes over when it exits. NATS itself would let two servers
// open one folder, and lose writes.
type Folder struct {
	// ReadsAll is set, before connecting, by a command that goes through the whole store.
	ReadsAll bool

	path        string
	log         zerolog.Logger
	lock, claim *flock.Flock

	// writeFault is that of the server which this process runs.
	writeFault atomic.Pointer[writeFault]

	mu       sync.Mutex
	server   *server.Server
	listener net.Listener
	// options and users are those that the server was started with.
	options *server.Options
	users   []access.User
	closed  bool
	// copied is set if the path is a copy, which Close removes.
	copied bool
	// fault is why this process could not become the owner.
	fault error
}

// Open checks that the folder can be written to, and makes it if it is missing.
func Open(path string, log zerolog.Logger) (*Folder, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	if err == nil {
		err = probe(path)
	}
	if err != nil {
		return nil, fmt.Errorf("the data folder %s %w: %w", path, errUnwritable, err)
	}
	keepReserve(path)
	return newFolder(path, log), nil
}

func newFolder(path string, log zerolog.Logger) *Folder {
	return &Folder{path: path, log: log, lock: flock.New(filepath.Join(path, "lock")), claim: flock.New(filepath.Join(path, "claim"))}
}

// probe finds a full or read-only disk before anything is changed, and returns the system's own error.
func probe(path string) error {
	file, err := os.CreateTemp(path, ".probe-")
	if err == nil {
		_, err = file.Write(make([]byte, probeBytes))
		err = errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	if cause, ok := errors.AsType[*os.PathError](err); ok {
		return cause.Err
	}
	return err
}

// Own takes the folder and serves it with the options. It fails if another process keeps it.
func (f *Folder) Own(options *server.Options, users []access.User) error {
	deadline := time.Now().Add(joinTimeout / 2)
	for {
		var running *server.Server
		claimed, err := f.stakeClaim()
		if claimed {
			running, err = f.tryOwn(options, users)
		}
		if running != nil || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another allclear process is using the data folder %s", f.path)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// tryOwn returns no server and no error while another process has the lock.
func (f *Folder) tryOwn(options *server.Options, users []access.User) (*server.Server, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, net.ErrClosed
	}
	if f.server != nil {
		return f.server, nil
	}
	if f.isClaimedByAnother() {
		return nil, nil
	}
	locked, err := f.lock.TryLock()
	if locked {
		err = f.serve(options, users)
		if err != nil {
			_ = f.lock.Unlock()
		}
	}
	if err != nil {
		f.fault = fmt.Errorf("the data folder %s: %w", f.path, err)
		return nil, f.fault
	}
	return f.server, nil
}

// serve starts the server and its socket. The caller holds the folder's lock, and mu.
func (f *Folder) serve(options *server.Options, users []access.User) error {
	f.options = options.Clone()
	f.users = users
	if err := f.configure(options, users); err != nil {
		return err
	}
	// A start reads little but the newest blocks.
	newest := 1
	if f.ReadsAll {
		newest = 0
	}
	if err := defuseBlocks(f.path, newest); err != nil {
		return err
	}
	running, fault, err := start(options, f.log)
	if err != nil {
		return err
	}
	if address, listens := running.Addr().(*net.TCPAddr); listens {
		f.options.Port = address.Port // clients must find it again after a restart
	}
	listener, err := f.listen()
	if err != nil {
		Stop(running)
		return err
	}
	f.server = running
	f.listener = listener
	f.writeFault.Store(fault)
	go relay(listener, running)
	go f.restartOnceWritable(running, fault)
	if !f.ReadsAll && !f.claim.Locked() {
		go f.yieldToAService(running)
	}
	return nil
}

// configure points the options at the folder, and admits whoever can read its new secret.
func (f *Folder) configure(options *server.Options, users []access.User) error {
	secret := rand.Text()
	if err := os.WriteFile(filepath.Join(f.path, "secret"), []byte(secret), 0o600); err != nil {
		return err
	}
	local := access.User{Name: localUser, Password: secret, Rights: []access.Right{access.Write}}
	// The streams live in one named account with or without users, so that adding users hides nothing.
	config := access.NATSConfig(append(slices.Clone(users), local))
	if len(users) == 0 {
		config += "no_auth_user: " + localUser + "\n"
	}
	if err := options.ProcessConfigString(config); err != nil {
		return err
	}
	options.StoreDir = f.path
	options.SyncAlways = true
	return nil
}

// stopServing keeps the folder's lock. The caller holds mu.
func (f *Folder) stopServing() {
	f.listener.Close()
	Stop(f.server)
	f.server = nil
}

func (f *Folder) secret() string {
	secret, _ := os.ReadFile(filepath.Join(f.path, "secret")) // without it, the server refuses and says so
	return strings.TrimSpace(string(secret))
}

// InProcessConn reaches the folder's server, and becomes it if nobody is. The NATS client calls it
// for each reconnect, which is how a process takes over.
func (f *Folder) InProcessConn() (net.Conn, error) {
	f.mu.Lock()
	options := cmp.Or(f.options.Clone(), &server.Options{DontListen: true})
	users := f.users
	f.mu.Unlock()
	running, err := f.tryOwn(options, users)
	switch {
	case err != nil:
		return nil, err
	case running != nil:
		return running.InProcessConn()
	}
	return net.DialTimeout("unix", f.socket(), time.Second)
}

// Connect returns a connection that outlives any one owner of the folder.
func (f *Folder) Connect(options ...nats.Option) (*nats.Conn, error) {
	options = append(options, nats.InProcessServer(f), nats.IgnoreAuthErrorAbort(),
		nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.ReconnectJitter(20*time.Millisecond, 0),
		nats.UserInfoHandler(func() (string, string) { return localUser, f.secret() }))
	deadline := time.Now().Add(joinTimeout)
	for {
		conn, err := nats.Connect("", options...)
		if err == nil {
			return conn, nil
		}
		f.mu.Lock()
		fault := f.fault
		f.mu.Unlock()
		if fault != nil {
			return nil, fault
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("the process that holds the data folder %s does not answer: %w", f.path, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// ClientURL returns where the server that this process owns listens.
func (f *Folder) ClientURL() string { return f.server.ClientURL() }

// Close hands the folder on, if this process owns it.
func (f *Folder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	if f.server != nil {
		f.stopServing()
	}
	_ = f.lock.Close()
	_ = f.claim.Close()
	if f.copied {
		_ = os.RemoveAll(f.path)
	}
}
