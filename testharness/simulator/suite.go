package simulator

import (
	"errors"
	"os"
	"strconv"
	"testing"

	"github.com/allclear-io/allclear/events"
)

const defaultDrains = 5000

// Prove requires that no seed breaks a promise. ALLCLEAR_DRAINS sets how many are run, from ALLCLEAR_SEED on.
func (c Config) Prove(t *testing.T) {
	t.Helper()
	first, _ := strconv.ParseUint(os.Getenv("ALLCLEAR_SEED"), 10, 64)
	count, err := strconv.ParseUint(os.Getenv("ALLCLEAR_DRAINS"), 10, 64)
	if err != nil {
		count = defaultDrains
	}
	grades := map[events.Evidence]int{}
	for seed := first; seed < first+count; seed++ {
		verdict, err := c.Run(seed)
		if err != nil {
			t.Fatal(err)
		}
		grades[verdict.Evidence]++
	}
	t.Logf("%d drains kept every promise; by evidence: %v", count, grades)
}

// Catch requires that some seed shows a faulty watcher's early all-clear.
func (c Config) Catch(t *testing.T) {
	t.Helper()
	for seed := range uint64(defaultDrains) {
		if _, err := c.Run(seed); errors.Is(err, ErrEarly) {
			t.Logf("caught at seed %d", seed)
			return
		}
	}
	t.Fatal("the fault was not caught")
}
