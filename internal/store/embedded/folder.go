package embedded

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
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

	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/access"
)

const (
	// localUser is the NATS user of processes that can read the data folder.
	localUser = "allclear-local"

	joinTimeout   = 10 * time.Second
	maxSocketPath = 100 // the shortest limit among the supported systems is 104
	probeBytes    = 64 << 10
)

// Folder is a data folder. The process that holds its lock runs the server; the others reach it
// through a socket, and one of them takes over when it exits. NATS itself would let two servers
// open one folder, and lose writes.
type Folder struct {
	// ReadsAll is set, before connecting, by a command that goes through the whole store.
	ReadsAll bool

	path string
	log  zerolog.Logger
	lock *flock.Flock

	wedged atomic.Pointer[writeFault]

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
	return &Folder{path: path, log: log, lock: flock.New(filepath.Join(path, "lock"))}
}

// probe finds a full or read-only disk before anything is changed, and in the system's own words.
func probe(path string) error {
	file, err := os.CreateTemp(path, ".probe-")
	if err == nil {
		_, err = file.Write(make([]byte, probeBytes))
		err = errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	if cause := (*os.PathError)(nil); errors.As(err, &cause) {
		return cause.Err
	}
	return err
}

// Own takes the folder and serves it with the options. It fails if another process keeps it.
func (f *Folder) Own(options *server.Options, users []access.User) error {
	for deadline := time.Now().Add(joinTimeout / 2); ; time.Sleep(50 * time.Millisecond) {
		if running, err := f.tryOwn(options, users); running != nil || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another allclear process is using the data folder %s", f.path)
		}
	}
}

func (f *Folder) tryOwn(options *server.Options, users []access.User) (*server.Server, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, net.ErrClosed
	}
	if f.server != nil {
		return f.server, nil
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

func (f *Folder) serve(options *server.Options, users []access.User) error {
	secret := rand.Text()
	f.options = options.Clone()
	f.users = users
	if err := os.WriteFile(filepath.Join(f.path, "secret"), []byte(secret), 0o600); err != nil {
		return err
	}
	// The streams live in one named account with or without users, so that adding users hides nothing.
	config := access.NATSConfig(append(slices.Clone(users), access.User{Name: localUser, Password: secret, Rights: []access.Right{access.Write}}))
	if len(users) == 0 {
		config += "no_auth_user: " + localUser + "\n"
	}
	if err := options.ProcessConfigString(config); err != nil {
		return err
	}
	options.StoreDir = f.path
	options.SyncAlways = true
	// A start reads little but the newest blocks.
	newest := 1
	if f.ReadsAll {
		newest = 0
	}
	if err := defuseBlocks(f.path, newest); err != nil {
		return err
	}
	running, wedged, err := start(options, f.log)
	if err != nil {
		return err
	}
	if address, listens := running.Addr().(*net.TCPAddr); listens {
		f.options.Port = address.Port // clients must find it again after a restart
	}
	socket := f.socket()
	_ = os.Remove(socket) // left by an owner that was killed
	listener, err := net.Listen("unix", socket)
	if err == nil {
		err = os.Chmod(socket, 0o600)
	}
	if err != nil {
		Stop(running)
		return err
	}
	f.server = running
	f.listener = listener
	f.wedged.Store(wedged)
	go relay(listener, running)
	go f.restartOnceWritable(running, wedged)
	return nil
}

func (f *Folder) secret() string {
	secret, _ := os.ReadFile(filepath.Join(f.path, "secret")) // without it, the server refuses and says so
	return strings.TrimSpace(string(secret))
}

func (f *Folder) socket() string {
	if socket := filepath.Join(f.path, "socket"); len(socket) <= maxSocketPath {
		return socket
	}
	// Named by the secret, so that no other user can take the name first.
	return filepath.Join(os.TempDir(), "allclear-"+wire.Digest(f.secret()))
}

func relay(listener net.Listener, running *server.Server) {
	for {
		outer, err := listener.Accept()
		if err != nil {
			return
		}
		inner, err := running.InProcessConn()
		if err != nil {
			outer.Close()
			continue
		}
		pipe := func(to, from net.Conn) {
			_, _ = io.Copy(to, from)
			to.Close()
			from.Close()
		}
		go pipe(inner, outer)
		go pipe(outer, inner)
	}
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
	for deadline := time.Now().Add(joinTimeout); ; time.Sleep(20 * time.Millisecond) {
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
		f.listener.Close()
		Stop(f.server)
		f.server = nil
	}
	_ = f.lock.Close()
	if f.copied {
		_ = os.RemoveAll(f.path)
	}
}
