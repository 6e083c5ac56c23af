//go:build realcluster

package realcluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

func TestNomadOverTLS(t *testing.T) {
	onNomad(t, func(n nomad) {
		api := n.startJob(t, "api")
		newAllclear(t, "NOMAD_CLIENT_CERT=", "NOMAD_CLIENT_KEY=").refuses(t, "drain", nomadTarget, "Nomad")
		newAllclear(t, "NOMAD_CACERT=").refuses(t, "drain", nomadTarget, "certificate")
		n.requireUnchanged(t, api)
		requireNomadClear(t, newAllclear(t).drain(t, nomadTarget).ends(t, exitComplete), "confirmed", api)
	}, "TLS=1")
}

func TestNATSWithACredentialsFile(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		identity := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
			pair, err := nkeys.CreatePair(kind)
			must(t, err)
			public, err := pair.PublicKey()
			must(t, err)
			return pair, public
		}
		sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
			token, err := claims.Encode(by)
			must(t, err)
			return token
		}
		operator, operatorID := identity(nkeys.PrefixByteOperator)
		account, accountID := identity(nkeys.PrefixByteAccount)
		_, systemID := identity(nkeys.PrefixByteAccount)
		user, userID := identity(nkeys.PrefixByteUser)
		claims := jwt.NewAccountClaims(accountID)
		claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: -1, Streams: -1, Consumer: -1}
		seed, err := user.Seed()
		must(t, err)
		creds, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
		must(t, err)
		file, config := rigPath("nats.creds"), rigPath("nats.conf")
		must(t, os.WriteFile(file, creds, 0o600))
		must(t, os.WriteFile(config, fmt.Appendf(nil,
			"listen: %q\njetstream { store_dir: %q }\noperator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload { %s: %q, %s: %q }",
			natsAddress, t.TempDir(), sign(jwt.NewOperatorClaims(operatorID), operator), systemID,
			accountID, sign(claims, operator), systemID, sign(jwt.NewAccountClaims(systemID), operator)), 0o600))
		spawn(t, exec.Command(filepath.Join(os.Getenv("RIG_BIN"), "nats-server"), "-c", config))
		await(t, "NATS", func() bool {
			conn, err := nats.Connect(natsAddress, nats.UserCredentials(file))
			conn.Close()
			return err == nil
		})

		stranger := newAllclear(t).serve(t, "--nats", natsAddress, "--nats-creds", file)
		node := "node/" + k.playDisruptedNode(t)
		stranger.refuses(t, "wait", node, "Authorization Violation")
		stranger.env = []string{"ALLCLEAR_NATS_CREDS=" + file}
		stranger.wait(t, node).ends(t, exitComplete)
		stranger.run(t, 0, "verify")
	}, "NODES=0")
}
