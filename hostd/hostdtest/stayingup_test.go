package hostdtest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"rouse/hostd"
	"rouse/hostd/hostdtest"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func launch(t *testing.T, host *hostd.Host, config machine.Config) string {
	t.Helper()
	status, err := host.Create(cluster.Order{App: "app", Config: config, Launch: true})
	Check(t, err)
	await(t, host, status.ID, "it is ready", (*machine.Status).Ready)
	return status.ID
}

func await(t *testing.T, host *hostd.Host, id, what string, holds func(*machine.Status) bool) {
	t.Helper()
	Eventually(t, what, func() bool {
		status, err := host.Get(id)
		return err == nil && holds(&status)
	})
}

func TestOnlyAMachineThatAnswersNoCheckIsRestarted(t *testing.T) {
	var sick atomic.Bool
	launches := map[string]*atomic.Int64{"hangs": {}, "fails": {}, "hangs, with hung_after off": {}}
	driver := hostdtest.NewDriver(t, func(spec *machine.Spec) hostdtest.Behavior {
		name := spec.Config.Env["NAME"]
		first := launches[name].Add(1) == 1
		return hostdtest.Behavior{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case !first || !sick.Load():
			case name == "fails":
				w.WriteHeader(http.StatusServiceUnavailable)
			default:
				<-r.Context().Done()
			}
		})}
	})
	host := hostdtest.Open(t, hostd.Options{FakeDriver: driver})
	ids := map[string]string{}
	for name, hungAfter := range map[string]string{"hangs": "2s", "fails": "1s", "hangs, with hung_after off": "off"} {
		var config machine.Config
		Check(t, json.Unmarshal(fmt.Appendf(nil, `{"restart": {"hung_after": %q}, "services": [{"checks": [
			{"type": "tcp", "interval": "1s"}, {"type": "http", "path": "/", "interval": "1s", "timeout": "1s"}]}]}`, hungAfter), &config))
		config.Image = driver.PinImage("app")
		config.Env = map[string]string{"NAME": name}
		ids[name] = launch(t, host, config)
	}
	sick.Store(true)
	await(t, host, ids["hangs"], "the hung machine runs again", func(s *machine.Status) bool { return s.Ready() && launches["hangs"].Load() == 2 })
	Equal(t, "launches of the machine that answers with failures", launches["fails"].Load(), 1)
	Equal(t, "launches with hung_after off", launches["hangs, with hung_after off"].Load(), 1)
}

// stalledFetcher has no blob, and says so only when its context ends.
type stalledFetcher struct{ asked chan struct{} }

func (f stalledFetcher) FetchBlob(ctx context.Context, _, _ string, _ func(io.Reader) error) error {
	close(f.asked)
	<-ctx.Done()
	return ctx.Err()
}

func TestAMachineWakesAndRestartsWhileItsUpdateFetchesAnImage(t *testing.T) {
	driver := hostdtest.NewDriver(t, nil)
	fetcher := stalledFetcher{make(chan struct{})}
	host := hostdtest.Open(t, hostd.Options{FakeDriver: driver, Fetcher: fetcher})
	config := machine.Config{Image: driver.PinImage("app"), Services: []machine.Service{{}}}
	id := launch(t, host, config)
	Check(t, host.Suspend(t.Context(), id))
	config.Image = "upload:sha256:" + strings.Repeat("0", 64)
	go func() { _, _ = host.Update(t.Context(), id, machine.Update{Config: config, Launch: true}) }()
	<-fetcher.asked

	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	Check(t, host.Wake(ctx, id))
	driver.Exit(id, 1)
	await(t, host, id, "it has restarted", func(s *machine.Status) bool { return s.Ready() && s.LastExit != nil })
}

func TestAnAppsLogsCostLittleMoreThanTheLinesThatAreAskedFor(t *testing.T) {
	const machines, lines = 20, 2000
	driver := hostdtest.NewDriver(t, func(spec *machine.Spec) (b hostdtest.Behavior) {
		for i := range lines {
			b.Output = append(b.Output, fmt.Sprint(spec.ID, " ", i, strings.Repeat(" ", 100)))
		}
		return b
	})
	host := hostdtest.Open(t, hostd.Options{FakeDriver: driver})
	var newest string
	for range machines {
		newest = launch(t, host, machine.Config{Image: driver.PinImage("app"), Services: []machine.Service{{}}})
	}
	read := func(id string) (last string, allocations uint64) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		Check(t, host.Logs(t.Context(), hostd.LogQuery{App: "app", Machine: id, Lines: lines}, func(batch []machine.LogLine) error {
			Equal(t, "lines", len(batch), lines)
			last = batch[lines-1].Text
			return nil
		}))
		runtime.ReadMemStats(&after)
		return last, after.Mallocs - before.Mallocs
	}
	wanted, forOne := read(newest)
	got, forAll := read("")
	Equal(t, "the last line", got, wanted)
	if forAll > 4*forOne { // each line that is parsed is an allocation
		t.Errorf("%d machines took %d allocations, and one took %d", machines, forAll, forOne)
	}
}
