package progress

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestOnlyALongTransferIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transfer := func(step time.Duration, terminal bool) string {
			var out strings.Builder
			bar := New(&out)
			bar.terminal = terminal
			for done := range int64(11) {
				bar.Set(done<<20, 10<<20)
				time.Sleep(step)
			}
			bar.Close()
			return out.String()
		}
		Equal(t, "a short one", transfer(time.Millisecond, true), "")
		Equal(t, "lines in a log", strings.Count(transfer(time.Second, false), "\n"), 3)
		drawn := transfer(time.Second, true)
		Contains(t, drawn, "\r  [===============               ] 5.0 of 10.0 MiB\r", "] 10.0 of 10.0 MiB\n")
		Equal(t, "lines on a terminal", strings.Count(drawn, "\n"), 1)
	})
}
