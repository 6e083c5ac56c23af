package remote

import (
	"cmp"
	"os"
	"os/user"
)

// Self returns the name that this process gives for whoever runs it.
func Self() string {
	name := os.Getenv("USER")
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	host, _ := os.Hostname()
	return cmp.Or(name, "unknown") + "@" + cmp.Or(host, "unknown")
}
