package logship

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"rouse/hostd/internal/logfile"
	"rouse/internal/base/tasks"
	. "rouse/internal/lab/testenv"
)

// fixture is a shipper in virtual time, and its sink.
type fixture struct {
	*Shipper
	t    *testing.T
	dir  string
	stop func()

	mu    sync.Mutex
	down  bool
	got   []string
	opens int
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, dir: t.TempDir()}
		f.start()
		defer func() { f.stop() }()
		test(f)
	})
}

func (f *fixture) start() {
	dirOf := func(id string) logfile.Dir {
		return func() (*os.Root, error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.opens++
			return os.OpenRoot(filepath.Join(f.dir, id))
		}
	}
	f.Shipper = New(Options{Sink: f, DirOf: dirOf, Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
	group, ctx := tasks.NewGroup()
	group.Go(func() { f.Run(ctx) })
	f.stop = group.Close
}

func (f *fixture) Send(_ context.Context, lines []Line) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return 0, errors.New("down")
	}
	for _, line := range lines {
		f.got = append(f.got, line.Machine+" "+strings.TrimSpace(line.Text))
	}
	return 0, nil
}

func (f *fixture) setDown(down bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.down = down
}

func (f *fixture) print(id string, lines ...string) {
	w := logfile.NewWriter(filepath.Join(f.dir, id))
	defer w.Close()
	for _, line := range lines {
		w.Line("stdout", line)
	}
}

// wait lets a minute pass, and returns what was shipped and how often logs were opened since the last call.
func (f *fixture) wait() (got []string, opens int) {
	time.Sleep(time.Minute)
	f.mu.Lock()
	defer f.mu.Unlock()
	got = f.got
	opens = f.opens
	f.got = nil
	f.opens = 0
	return got, opens
}

func (f *fixture) want(what string, lines ...string) {
	f.t.Helper()
	got, _ := f.wait()
	Same(f.t, what, got, lines)
}

func (f *fixture) lostTo(reason string) int {
	var metric dto.Metric
	Check(f.t, f.lost.WithLabelValues(reason).Write(&metric))
	return int(metric.GetCounter().GetValue())
}

func TestEachLineIsShippedOnceAcrossAnOutageAndARestart(t *testing.T) {
	run(t, func(f *fixture) {
		f.Notice("app", "m", true)
		f.print("m", "one")
		f.want("at first", "m one")
		f.setDown(true)
		f.print("m", "two")
		f.want("in the outage")
		Equal(f.t, "has unshipped lines", f.Unshipped("m"), true)

		f.stop()
		f.print("m", "three")
		f.setDown(false)
		f.start()
		f.Notice("app", "m", false)
		f.want("after the restart", "m two", "m three")
		Equal(f.t, "has unshipped lines", f.Unshipped("m"), false)
	})
}

func TestASleepingMachineIsNotRead(t *testing.T) {
	run(t, func(f *fixture) {
		f.Notice("app", "m", false)
		time.Sleep(linger / 2)
		f.print("m", "from the pipe")
		f.want("as it goes to sleep", "m from the pipe")
		_, opens := f.wait()
		Equal(f.t, "reads while it sleeps", opens, 0)
		f.Notice("app", "m", true)
		f.print("m", "awake")
		f.want("after its wake", "m awake")
	})
}

func TestEveryLineIsShippedOrCountedAsLost(t *testing.T) {
	run(t, func(f *fixture) {
		f.Notice("app", "m", true)
		f.print("m", "first")
		f.want("before the outage", "m first")
		f.setDown(true)
		const printed = 1100 // over four segments
		for i := range printed {
			f.print("m", fmt.Sprintf("%-16000d", i))
		}
		f.print("gone", "one", "two")
		f.Notice("app", "gone", false)
		f.Abandon("gone")
		Equal(f.t, "lines lost to a removal", f.lostTo(lostToRemoval), 2)
		f.wait()
		lost := f.lostTo(lostToRotation)

		f.setDown(false)
		got, _ := f.wait()
		Equal(f.t, "some were counted as lost during the outage", lost > 0, true)
		Equal(f.t, "the first line after the gap", got[0], fmt.Sprint("m ", lost))
		Equal(f.t, "shipped and lost", len(got)+f.lostTo(lostToRotation), printed)
	})
}
