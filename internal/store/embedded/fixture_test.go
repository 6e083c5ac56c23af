package embedded

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

const testStream = "TEST"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await polls until the function returns no error.
func await(t *testing.T, what string, try func() error) {
	t.Helper()
	deadline := time.After(time.Minute)
	tick := time.Tick(10 * time.Millisecond)
	for err := try(); err != nil; err = try() {
		select {
		case <-deadline:
			t.Fatalf("gave up waiting for %s: %v", what, err)
		case <-tick:
		}
	}
}

// user is one process's use of a folder. Two in one process compete for its lock as two processes do.
type user struct {
	*Folder
	t    *testing.T
	conn *nats.Conn
	js   jetstream.JetStream
}

func join(t *testing.T, path string) user {
	t.Helper()
	folder, err := Open(path, zerolog.Nop())
	must(t, err)
	return connect(t, folder)
}

func connect(t *testing.T, folder *Folder) user {
	t.Helper()
	t.Cleanup(folder.Close)
	conn, err := folder.Connect()
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	return user{folder, t, conn, js}
}

// stored returns the owner of a folder whose stream has the messages.
func stored(t *testing.T, path string, messages ...string) user {
	t.Helper()
	u := join(t, path)
	_, err := u.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: testStream, Subjects: []string{"test"}})
	must(t, err)
	for _, message := range messages {
		must(t, u.write(message))
	}
	return u
}

// write stores a message once, however often it is called with it.
func (u user) write(message string) error {
	ctx, cancel := context.WithTimeout(u.t.Context(), 5*time.Second)
	defer cancel()
	_, err := u.js.Publish(ctx, "test", []byte(message), jetstream.WithMsgID(message[:min(len(message), 20)]))
	return err
}

func (u user) read(sequence uint64) (string, error) {
	stream, err := u.js.Stream(u.t.Context(), testStream)
	if err != nil {
		return "", err
	}
	msg, err := stream.GetMsg(u.t.Context(), sequence)
	if err != nil {
		return "", err
	}
	return string(msg.Data), nil
}

// expect checks the stream's first messages.
func (u user) expect(messages ...string) {
	u.t.Helper()
	for i, want := range messages {
		if got, err := u.read(uint64(i + 1)); got != want {
			u.t.Fatalf("message %d is %q, %v; want %q", i+1, got, err, want)
		}
	}
}

func (u user) owns() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.server != nil
}

func (u user) leave() {
	u.conn.Close()
	u.Close()
}

// childFolder names the variable that is set in a child.
const childFolder = "ALLCLEAR_TEST_FOLDER"

// child runs the same test again in a process of its own.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childFolder+"="+path)
	return cmd
}
