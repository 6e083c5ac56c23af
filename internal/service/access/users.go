// Package access says who may do what, for NATS and for HTTP.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/crypto/bcrypt"
)

// Right is one thing that a user may do. Each includes Read.
type Right string

// The rights.
const (
	// Read is subscribing, and reading logs, status and the HTTP API.
	Read Right = "read"
	// Request is opening, cancelling and restoring drains.
	Request Right = "request"
	// Attest is vouching that a machine is off.
	Attest Right = "attest"
	// Write is everything, the log and the outcomes included. It is for serve itself.
	Write Right = "write"
)

func isUnknown(right Right) bool {
	return !slices.Contains([]Right{Read, Request, Attest, Write}, right)
}

// User is one entry of a users file.
type User struct {
	Name string
	// Password is plain, or a bcrypt hash.
	Password string
	Rights   []Right
	// Consumers are the user's durable consumers of outcomes, by name.
	Consumers map[string]Consumer
}

// Consumer is a durable consumer of outcomes. A users file may give its subject alone.
type Consumer struct {
	Subject string
	// FromOldest has a new consumer start with the oldest outcome kept, and not from now.
	FromOldest bool
}

func (u User) has(right Right) bool { return slices.Contains(u.Rights, right) }

var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func (u User) validate(taken map[string]bool) error {
	switch {
	case !plainName.MatchString(u.Name) || taken[u.Name]:
		return errors.New("the name must be unique, and of letters, digits, - and _")
	case u.Password == "" || strings.ContainsFunc(u.Password, unicode.IsControl):
		return errors.New("the password is empty or has control characters")
	case len(u.Rights) == 0 || slices.ContainsFunc(u.Rights, isUnknown):
		return errors.New("the rights must be among read, request, attest and write")
	}
	taken[u.Name] = true
	for name, consumer := range u.Consumers {
		if !plainName.MatchString(name) || taken["consumer "+name] || !strings.HasPrefix(consumer.Subject, "drain.") {
			return fmt.Errorf("the consumer %q needs a plain, unique name and a subject below drain", name)
		}
		taken["consumer "+name] = true
	}
	return nil
}

// Accepts reports whether the password is that user's.
func Accepts(users []User, name, password string) bool {
	i := slices.IndexFunc(users, func(u User) bool { return u.Name == name })
	if i < 0 {
		return false
	}
	stored := []byte(users[i].Password)
	if _, err := bcrypt.Cost(stored); err == nil {
		return bcrypt.CompareHashAndPassword(stored, []byte(password)) == nil
	}
	have := sha256.Sum256([]byte(password))
	want := sha256.Sum256(stored)
	return subtle.ConstantTimeCompare(have[:], want[:]) == 1
}
