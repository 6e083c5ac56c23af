package embedded

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
)

// The reserve is room that a folder keeps for pruning, which must write before it frees anything.
const (
	reserveFile  = "reserve"
	reserveBytes = 512 << 10
)

var errUnwritable = errors.New("cannot be written to")

// keepReserve makes the reserve, unless that would itself fill the disk.
func keepReserve(path string) {
	file, err := os.OpenFile(filepath.Join(path, reserveFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return
	}
	_, err = file.Write(make([]byte, 2*reserveBytes))
	if errors.Join(err, file.Truncate(reserveBytes), file.Close()) != nil {
		os.Remove(file.Name())
	}
}

// OpenToFree is Open for a command that frees room. On a full disk it gives up the folder's reserve.
func OpenToFree(path string, log zerolog.Logger) (*Folder, error) {
	folder, err := Open(path, log)
	if !errors.Is(err, errUnwritable) {
		return folder, err
	}
	if removeErr := os.Remove(filepath.Join(path, reserveFile)); removeErr != nil {
		return nil, err
	}
	return Open(path, log)
}

// OpenToRead is Open for a command that only reads. If the folder is full or read-only, and no process
// serves it, this opens a copy, which it makes in the scratch folder.
func OpenToRead(path, scratch string, log zerolog.Logger) (*Folder, error) {
	folder, unwritable := Open(path, log)
	if !errors.Is(unwritable, errUnwritable) {
		return folder, unwritable
	}
	folder = newFolder(path, log)
	if conn, err := net.DialTimeout("unix", folder.socket(), time.Second); err == nil {
		conn.Close()
		return folder, nil
	}
	lock := flock.New(filepath.Join(path, "lock"), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if locked, err := lock.TryRLock(); !locked && err == nil {
		return nil, fmt.Errorf("%w, and the process that holds it does not answer", unwritable)
	}
	copied, err := copyStreams(path, scratch)
	if err != nil {
		return nil, fmt.Errorf("%w, and a copy to read from could not be made: %w", unwritable, err)
	}
	log.Warn().Msgf("%v, so this reads a copy of it", unwritable)
	folder = newFolder(copied, log)
	folder.copied = true
	return folder, nil
}

// copyStreams returns a new folder in the scratch folder.
func copyStreams(path, scratch string) (string, error) {
	copied, err := os.MkdirTemp(scratch, ".allclear-copy-")
	if err != nil {
		return "", err
	}
	streams := os.DirFS(filepath.Join(path, server.JetStreamStoreDir))
	if err := os.CopyFS(filepath.Join(copied, server.JetStreamStoreDir), streams); err != nil {
		_ = os.RemoveAll(copied)
		return "", err
	}
	return copied, nil
}

// Path returns where the folder is, or its copy.
func (f *Folder) Path() string { return f.path }

// WriteFault returns why the server that this process runs takes no writes, or nil. NATS itself just does not answer them.
func (f *Folder) WriteFault() error {
	if fault := f.writeFault.Load(); fault != nil && fault.Load() != nil {
		return errors.New(*fault.Load())
	}
	return nil
}

// restartOnceWritable mends a server that has failed to write. NATS then refuses every write to that
// stream, until it is started again.
func (f *Folder) restartOnceWritable(running *server.Server, fault *writeFault) {
	for running.Running() {
		time.Sleep(time.Second)
		if fault.Load() != nil && probe(f.path) == nil {
			f.restart(running)
			return
		}
	}
}

func (f *Folder) restart(running *server.Server) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.server != running {
		return
	}
	f.log.Warn().Msgf("the data folder %s can be written to again; restarting its NATS server", f.path)
	f.stopServing()
	if err := f.serve(f.options, f.users); err != nil { // the next reconnect tries again
		f.log.Error().Err(err).Msg("the NATS server did not start")
	}
}
