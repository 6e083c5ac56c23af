// Package embedded runs NATS with JetStream inside the process, and shares one data folder between processes.
package embedded

import (
	"errors"
	"fmt"
	"sync"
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
	options.JetStream, options.JetStreamMaxStore, options.NoSigs = true, noStoreLimit, true
	running, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	logger := &serverLog{log: log}
	running.SetLogger(logger, false, false)
	running.Start()
	for deadline := time.Now().Add(startTimeout); ; {
		err := logger.fault()
		if err == nil && running.ReadyForConnections(50*time.Millisecond) {
			return running, nil
		}
		if err == nil && time.Now().After(deadline) {
			err = errors.New("the embedded NATS server did not start")
		}
		if err != nil {
			Stop(running)
			return nil, err
		}
	}
}

// Stop returns once the server has let go of its folder.
func Stop(running *server.Server) {
	running.Shutdown()
	running.WaitForShutdown()
}

// serverLog passes the server's log on, and keeps a fatal error in place of exiting.
type serverLog struct {
	log   zerolog.Logger
	mu    sync.Mutex
	fatal error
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

func (l *serverLog) Errorf(format string, args ...any)  { l.log.Warn().Msgf("nats: "+format, args...) }
func (l *serverLog) Warnf(format string, args ...any)   { l.log.Debug().Msgf("nats: "+format, args...) }
func (l *serverLog) Noticef(format string, args ...any) { l.log.Debug().Msgf("nats: "+format, args...) }
func (l *serverLog) Debugf(string, ...any)              {}
func (l *serverLog) Tracef(string, ...any)              {}
