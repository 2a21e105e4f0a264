package health

import (
	"testing"
	"time"
)

func TestProbesNeverBackOffDuringABoot(t *testing.T) {
	var w Watcher
	w.booting.Store(1)
	for elapsed := time.Duration(0); elapsed < bootPhaseLimit; elapsed += 50 * time.Millisecond {
		if pause := w.bootPause(elapsed); pause <= 0 || pause > 10*time.Millisecond {
			t.Fatalf("the pause after %s is %s", elapsed, pause)
		}
	}
}
