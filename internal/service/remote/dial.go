package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"
)

// Dial connects to comma-separated NATS URLs. It returns the user that the options or the URLs log in as.
// Errors never hold a password.
func Dial(urls string, options ...nats.Option) (conn *nats.Conn, user string, err error) {
	config := nats.GetDefaultOptions()
	for _, option := range append(Options(), options...) {
		if err := option(&config); err != nil {
			return nil, "", err
		}
	}
	var hosts []string
	for text := range strings.SplitSeq(urls, ",") {
		text = strings.TrimSpace(text)
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		address, err := url.Parse(text)
		if err != nil || address.Hostname() == "" {
			return nil, "", fmt.Errorf("NATS URL %d is not of the form nats://HOST:PORT", len(hosts)+1)
		}
		if _, hasPassword := address.User.Password(); hasPassword { // without one it is a token, and secret
			user = address.User.Username()
		}
		hosts = append(hosts, address.Host)
		config.Servers = append(config.Servers, text)
	}
	user = cmp.Or(user, config.User)
	conn, err = config.Connect()
	if err != nil {
		return nil, "", fmt.Errorf("cannot connect to NATS at %s: %w", strings.Join(hosts, ", "), err)
	}
	return conn, user, nil
}

// RequireWrite fails at once for a user who lacks that right. NATS would only leave each request unanswered.
func RequireWrite(conn *nats.Conn) error {
	if err := cmp.Or(conn.Publish("$JS.API.INFO", nil), conn.Flush()); err != nil {
		return err
	}
	if errors.Is(conn.LastError(), nats.ErrPermissionViolation) {
		return errors.New("this user lacks the right write, which work on the store itself needs")
	}
	return nil
}
