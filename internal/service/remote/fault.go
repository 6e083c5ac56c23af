package remote

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// faultSubject is among those that every user may read, and is no drain's.
	faultSubject = "allclear.stored.service.fault"
	// FaultInterval is how often a service repeats a fault.
	FaultInterval = 500 * time.Millisecond
)

// TellOfFault tells clients that the service cannot write to its log. A message that is lost is soon repeated.
func TellOfFault(conn *nats.Conn, fault error) { _ = conn.Publish(faultSubject, []byte(fault.Error())) }

// HearOfFaults calls back each time a service says that it cannot write to its log.
func HearOfFaults(conn *nats.Conn, heard func(error)) (stop func(), err error) {
	subscription, err := conn.Subscribe(faultSubject, func(msg *nats.Msg) { heard(errors.New(string(msg.Data))) })
	return func() { _ = subscription.Unsubscribe() }, err
}
