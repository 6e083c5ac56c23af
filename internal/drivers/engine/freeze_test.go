package engine

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFreezeIsToldFromASlowRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lost atomic.Int64
		clock := func() time.Time { return time.Now().Add(time.Duration(lost.Load())) }
		froze := watchForFreeze(clock)
		if time.Sleep(time.Minute); froze() {
			t.Error("a slow read counts as frozen")
		}
		froze = watchForFreeze(clock)
		if lost.Add(int64(2 * readFreshFor)); !froze() {
			t.Error("a freeze went unnoticed")
		}
	})
}
