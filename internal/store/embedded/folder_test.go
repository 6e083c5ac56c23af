package embedded

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
)

func TestOneOfThoseWhoShareAFolderTakesItOver(t *testing.T) {
	for name, path := range map[string]string{
		"short path":                 t.TempDir(),
		"path too long for a socket": filepath.Join(t.TempDir(), strings.Repeat("x", maxSocketPath)),
	} {
		t.Run(name, func(t *testing.T) {
			first := stored(t, path, "a")
			second := join(t, path)
			third := join(t, path)
			must(t, second.write("b"))
			first.expect("a", "b")
			if !first.owns() || second.owns() || third.owns() {
				t.Fatal("the first to come is not the only owner")
			}

			first.leave()
			await(t, "the second to write", func() error { return second.write("c") })
			await(t, "the third to write", func() error { return third.write("d") })
			second.expect("a", "b", "c", "d")
			if second.owns() == third.owns() {
				t.Fatalf("both or neither took over: %v", second.owns())
			}
		})
	}
}

func TestAFolderOutlivesAnOwnerThatIsKilled(t *testing.T) {
	if path := os.Getenv(childFolder); path != "" {
		stored(t, path, "a")
		fmt.Println("serving")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	path := t.TempDir()
	owner := child(t, path)
	input, err := owner.StdinPipe()
	must(t, err)
	defer input.Close()
	output, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "serving\n" {
		t.Fatalf("the owner said %q, %v", line, err)
	}
	guest := join(t, path)
	must(t, guest.write("b"))
	if guest.owns() {
		t.Fatal("two processes own the folder")
	}

	must(t, owner.Process.Kill())
	_ = owner.Wait()
	await(t, "the guest to take over", func() error { return guest.write("c") })
	join(t, path).expect("a", "b", "c") // through a new socket, in the place of the dead one's
}

func TestAServiceTakesItsFolderFromACommandAndNotFromAService(t *testing.T) {
	t.Parallel()
	path := t.TempDir()
	command := stored(t, path, "before")
	own := func() error {
		folder, err := Open(path, zerolog.Nop())
		must(t, err)
		t.Cleanup(folder.Close)
		return folder.Own(&server.Options{DontListen: true}, nil)
	}
	must(t, own())
	await(t, "the command to go on as a client", func() error { return command.write("after") })
	command.expect("before", "after")
	if err := own(); err == nil || !strings.Contains(err.Error(), "another allclear process") {
		t.Fatalf("a second service got %v", err)
	}
}

func TestAClosedFolderIsNotTakenAgain(t *testing.T) {
	u := join(t, t.TempDir())
	u.leave()
	if _, err := u.InProcessConn(); !errors.Is(err, net.ErrClosed) {
		t.Fatalf("got %v", err)
	}
}

func TestAServerThatCannotStartSaysWhyAndFreesTheLock(t *testing.T) {
	path := t.TempDir()
	obstacle := filepath.Join(path, server.JetStreamStoreDir)
	must(t, os.WriteFile(obstacle, nil, 0o600))
	folder, err := Open(path, zerolog.Nop())
	must(t, err)
	defer folder.Close()
	if _, err := folder.Connect(); err == nil || !strings.HasPrefix(err.Error(), "the data folder "+path) {
		t.Fatalf("got %v", err)
	}
	must(t, os.Remove(obstacle))
	if !join(t, path).owns() {
		t.Fatal("the lock was kept")
	}
}
