package tasks

import (
	"testing"
	"testing/synctest"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestCloseWaitsForWhatHasBegunAndLetsNothingElseBegin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := NewGroup()
		began := time.Now()
		g.Go(func() {
			Equal(t, "a pause that the close cuts short", Pause(ctx, time.Hour), false)
			g.Go(func() { t.Error("a task began during the close") })
			time.Sleep(time.Second)
		})
		g.Close()
		Equal(t, "the wait", time.Since(began), time.Second)
		Equal(t, "entering afterwards", g.Enter(), false)
	})
}
