// Package embedded runs NATS with JetStream inside the process, and shares one data folder between processes.
//
// NATS lets two servers open one store, and then loses writes. So one process locks the folder and runs the
// server, and the others reach it through a socket in that folder. When it exits, one of them takes the lock, and
// requests that were under way are repeated at once. A service that starts takes the folder from a command.
// Each command runs its own engine, with its own credentials.
package embedded

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
)

const (
	startTimeout = time.Minute // a large store is checked when it was not closed cleanly
	// noStoreLimit leaves the limit to the disk. NATS's default is a share of the free space at start,
	// which would refuse writes on a disk that still has room.
	noStoreLimit = 1 << 50
)

// Start runs a server on the options' StoreDir. The caller must make sure that no other uses that folder.
func Start(options *server.Options, log zerolog.Logger) (*server.Server, error) {
	running, _, err := start(options, log)
	return running, err
}

// start also returns where the server's first failure to write is kept.
func start(options *server.Options, log zerolog.Logger) (*server.Server, *writeFault, error) {
	options.JetStream = true
	options.JetStreamMaxStore = noStoreLimit
	options.NoSigs = true
	running, err := server.NewServer(options)
	if err != nil {
		return nil, nil, err
	}
	logger := &serverLog{log: log}
	running.SetLogger(logger, false, false)
	running.Start()
	for deadline := time.Now().Add(startTimeout); ; {
		err := logger.fault()
		if err == nil && running.ReadyForConnections(50*time.Millisecond) {
			return running, &logger.writeFault, nil
		}
		if err == nil && time.Now().After(deadline) {
			err = errors.New("the embedded NATS server did not start")
		}
		if err != nil {
			Stop(running)
			return nil, nil, err
		}
	}
}

// Stop returns once the server has let go of its folder.
func Stop(running *server.Server) {
	running.Shutdown()
	running.WaitForShutdown()
}

// writeFault holds what a server said when it first failed to write.
type writeFault = atomic.Pointer[string]

// serverLog passes the server's log on, and keeps a fatal error in place of exiting.
type serverLog struct {
	log        zerolog.Logger
	mu         sync.Mutex
	fatal      error
	writeFault writeFault
}

func (l *serverLog) fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}

func (l *serverLog) Fatalf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fatal = fmt.Errorf(format, args...)
}

func (l *serverLog) Errorf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if lower := strings.ToLower(text); strings.Contains(lower, "write error") || strings.Contains(lower, "no space left") {
		first := l.writeFault.CompareAndSwap(nil, &text)
		if !first {
			return // it says so again for each write
		}
	}
	l.log.Warn().Msg("nats: " + text)
}

// Warnf passes on what may mean a loss. The rest includes what any crash leaves: an index that is out of date.
func (l *serverLog) Warnf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	level := zerolog.DebugLevel
	// Claims and leases are removed all the time, so after a crash their index names blocks that are rightly gone.
	shortLived := strings.Contains(text, "[ALLCLEAR_OPEN]") || strings.Contains(text, "[ALLCLEAR_ROLL_LEASES]")
	emptied := shortLived && strings.Contains(text, "could not locate")
	if lossWarning.MatchString(text) && !emptied {
		text += "; allclear verify says whether anything is lost"
		level = zerolog.WarnLevel
	}
	l.log.WithLevel(level).Msg("nats: " + text)
}

var lossWarning = regexp.MustCompile(`(?i)corrupt|checksum|\blost\b|could not locate|loadBlock error|(error|failed) (re(ad|cover|creat)|unmarshal)|missing stream`)

func (l *serverLog) Noticef(format string, args ...any) { l.log.Debug().Msgf("nats: "+format, args...) }
func (l *serverLog) Debugf(string, ...any)              {}
func (l *serverLog) Tracef(string, ...any)              {}
