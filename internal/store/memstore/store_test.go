package memstore

import (
	"testing"

	"github.com/allclear-io/allclear/internal/core/port/storetest"
)

func TestContract(t *testing.T) {
	store := New()
	storetest.Run(t, storetest.Subject{Store: store, Outcomes: func() int {
		_, outcomes := store.Announced()
		return len(outcomes)
	}})
}
