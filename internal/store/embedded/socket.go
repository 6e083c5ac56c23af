package embedded

import (
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/allclear-io/allclear/internal/core/wire"
)

const maxSocketPath = 100 // the shortest limit among the supported systems is 104

// socket returns where other processes reach the folder's server.
func (f *Folder) socket() string {
	if socket := filepath.Join(f.path, "socket"); len(socket) <= maxSocketPath {
		return socket
	}
	// Named by the secret, so that no other user can take the name first.
	return filepath.Join(os.TempDir(), "allclear-"+wire.Digest(f.secret()))
}

func (f *Folder) listen() (net.Listener, error) {
	socket := f.socket()
	_ = os.Remove(socket) // left by an owner that was killed
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// relay joins each connection to the server, until the listener is closed.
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
