//go:build realcluster

package realcluster

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/nats-io/nats.go"
)

const (
	repositoryRoot = "../.."
	deployPassword = "only-for-tests"
	deployUsers    = `users:
  - {name: allclear, password: ` + deployPassword + `, rights: [write]}
  - {name: operator, password: ` + deployPassword + `, rights: [read, request]}
`
)

func builtProgram(name string) string { return filepath.Join(os.Getenv("RIG_BIN"), name) }

// succeeds runs a program in a folder, requires exit code 0, and returns its stdout.
func succeeds(t *testing.T, folder, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = folder
	return spawn(t, cmd).exits(t, 0).stdout.String()
}

func placeFile(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// getAsOperator returns an HTTP status and body, or status 0 if nothing answers.
func getAsOperator(t *testing.T, address, path, password string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil)
	must(t, err)
	request.SetBasicAuth("operator", password)
	response, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // A cut body fails the caller's check.
	return response.StatusCode, string(body)
}

var actingGauge = regexp.MustCompile(`(?m)^allclear_acting\{.*\} 1$`)

func reportsActing(t *testing.T, address string) bool {
	t.Helper()
	_, metrics := getAsOperator(t, address, "/metrics", deployPassword)
	return actingGauge.MatchString(metrics)
}

// startOutsideNATS starts a server with the accounts of deployUsers, and returns its URL.
func startOutsideNATS(t *testing.T, address string) string {
	t.Helper()
	folder := t.TempDir()
	accounts := succeeds(t, folder, builtProgram("allclear"), "nats-config", "--users", placeFile(t, filepath.Join(folder, "users.yaml"), deployUsers))
	config := fmt.Sprintf("listen: %q\njetstream {store_dir: %q, sync_interval: always}\n%s", address, folder, accounts)
	spawn(t, exec.Command(builtProgram("nats-server"), "--config", placeFile(t, filepath.Join(folder, "nats.conf"), config)))
	return "nats://" + address
}

// hearCompletions subscribes as the operator, and returns a function that waits for the next all-clear.
func hearCompletions(t *testing.T, url string) func() verdict {
	t.Helper()
	var conn *nats.Conn
	await(t, "NATS to let the operator in", func() bool {
		conn, _ = nats.Connect(url, nats.UserInfo("operator", deployPassword)) // It may still be starting.
		return conn != nil
	})
	t.Cleanup(conn.Close)
	subscription, err := conn.SubscribeSync("drain.complete.>")
	must(t, err)
	must(t, conn.Flush())
	return func() verdict {
		t.Helper()
		message, err := subscription.NextMsg(patience)
		must(t, err)
		return parseVerdict(t, message.Data)
	}
}

func operatorOf(url, password string) allclear {
	return allclear{flags: []string{"--server", url, "--nats-user", "operator"}, env: []string{"ALLCLEAR_NATS_PASSWORD=" + password}}
}
