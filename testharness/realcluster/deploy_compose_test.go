//go:build realcluster

package realcluster

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// standInGo takes the compiler's place. It requires every file that the real one reads, and hands
// over the binaries that were built outside.
const standInGo = `#!/bin/sh
set -e
[ "$1" = build ] || exit 0
[ "$CGO_ENABLED" = 0 ]
xargs ls </sources >/dev/null
until [ "$1" = -o ]; do shift; done
out=$2
shift 2
mkdir -p "$out"
for package; do cp "/built/${package##*/}" "$out"; done
`

// importStandIn makes an image of busybox and whatever fill adds.
func importStandIn(t *testing.T, name string, fill func(root string)) {
	t.Helper()
	root := t.TempDir()
	succeeds(t, root, "sh", "-ec", `chmod 755 .; mkdir bin built; cp /usr/bin/busybox bin/
		for applet in sh cp ls mkdir xargs wget; do ln -s busybox bin/$applet; done`)
	fill(root)
	succeeds(t, root, "sh", "-c", `tar -c . | docker import --change 'ENV PATH=/bin' - "$0"`, name)
}

func importBaseImages(t *testing.T) {
	t.Helper()
	importStandIn(t, "golang:1.26", func(root string) {
		const files = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}} {{end}}{{range .EmbedFiles}}{{$.Dir}}/{{.}} {{end}}{{end}}`
		repository, err := filepath.Abs(repositoryRoot)
		must(t, err)
		sources := succeeds(t, repository, "go", "list", "-deps", "-f", files, "./cmd/allclear", "./cmd/allclear-hook")
		placeFile(t, filepath.Join(root, "sources"), strings.ReplaceAll(sources, repository+"/", ""))
		placeFile(t, filepath.Join(root, "bin/go"), standInGo)
		placeFile(t, filepath.Join(root, "etc/ssl/certs/ca-certificates.crt"), "")
		succeeds(t, root, "cp", builtProgram("allclear"), builtProgram("allclear-hook"), "built/")
	})
	importStandIn(t, "nats:2.15-alpine", func(root string) { succeeds(t, root, "cp", builtProgram("nats-server"), "bin/") })
}

func TestComposeComesUp(t *testing.T) {
	sealed(t, "docker", nil, func() {
		importBaseImages(t)
		succeeds(t, repositoryRoot, "docker", "build", "-t", "allclear:local", ".")
		equal(t, "the image's user", succeeds(t, "", "docker", "inspect", "-f", "{{.Config.User}}", "allclear:local"), "65532:65532\n")
		succeeds(t, "", "docker", "run", "--rm", "--network", "none", "--entrypoint", "/allclear-hook", "allclear:local", "install", "/data")

		// A copy, so that the developer's own secrets are neither read nor written.
		project := t.TempDir()
		succeeds(t, repositoryRoot, "cp", "--parents", "docker-compose.yml", "deploy/compose/init", "deploy/compose/nats.conf", project)
		succeeds(t, project, "deploy/compose/init")
		users, err := os.ReadFile(filepath.Join(project, "deploy/compose/secrets/users.yaml"))
		must(t, err)
		password := func(user string) string {
			return string(regexp.MustCompile(`name: ` + user + `, password: "(\w+)"`).FindSubmatch(users)[1])
		}
		succeeds(t, project, "deploy/compose/init") // The passwords above must survive it.

		defer func() {
			if t.Failed() {
				t.Log(succeeds(t, project, "docker-compose", "logs", "--tail", "20"))
			}
		}()
		succeeds(t, project, "docker-compose", "up", "--detach")
		answers := func(path, password string) int {
			status, _ := getAsOperator(t, "127.0.0.1:8080", path, password)
			return status
		}
		ready := func() bool { return answers("/readyz", "") == http.StatusOK }
		await(t, "the service to be ready", ready)
		equal(t, "the status with the password", answers("/v1/drains", password("operator")), http.StatusOK)
		equal(t, "the status without it", answers("/v1/drains", ""), http.StatusUnauthorized)

		conn, err := nats.Connect("nats://127.0.0.1:4224", nats.UserInfo("allclear", password("allclear")))
		must(t, err)
		defer conn.Close()
		js, err := jetstream.New(conn)
		must(t, err)
		outcomes, err := js.Stream(t.Context(), "DRAIN")
		must(t, err)
		equal(t, "the copies of the outcomes", outcomes.CachedInfo().Config.Replicas, 3)

		succeeds(t, project, "docker-compose", "kill", "nats-1")
		await(t, "the service to be ready on two servers", ready)
	})
}
