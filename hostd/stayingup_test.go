//go:build linux

package hostd

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"rouse/hostd/internal/drivers/fake"
	"rouse/internal/lab/testapp"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestASuspendThatCannotBeRecordedKeepsNoMachineAsleep(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(nil))
	pid := f.pid(id)
	var full atomic.Bool
	f.fault.Store(new(func(point string) error {
		if point == "after suspend/suspend" {
			full.Store(true)
		}
		if point == "commit" && full.Load() {
			return syscall.ENOSPC
		}
		return nil
	}))
	ErrorContains(t, f.Suspend(t.Context(), id), "no space left")
	ErrorContains(t, f.Wake(t.Context(), id), "no space left")
	status, err := f.Get(id)
	Check(t, err)
	Equal(t, "the state", status.State, machine.Started)
	Equal(t, "the process", f.pid(id), pid)
}

func TestMachinesSleepAndWakeOnAFullDisk(t *testing.T) {
	Root(t)
	disk := t.TempDir()
	Check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=32m"))
	t.Cleanup(func() { Check(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	f := &fixture{t: t, dir: filepath.Join(disk, "host"), diary: testapp.Diary(filepath.Join(t.TempDir(), "diary"))}
	f.open()
	f.image = f.upload(nil)
	id := f.launch(f.config(nil))
	Eventually(t, "the log has a line", func() bool { return len(f.output(id)) > 0 })
	filler, err := os.Create(filepath.Join(disk, "filler"))
	Check(t, err)
	t.Cleanup(func() {
		filler.Close()
		Check(t, os.Remove(filler.Name()))
		_ = f.Destroy(context.Background(), id, true) // the test has, unless it failed
		f.close()
	})
	fill := func() {
		for page := make([]byte, 4096); ; {
			if _, err := filler.Write(page); err != nil {
				return
			}
		}
	}
	for round := range 30 {
		fill()
		status := f.awaitReady(id)
		how := machine.AutostopSuspend
		if round%10 == 9 {
			how = machine.AutostopStop
		}
		Check(t, f.Sleep(t.Context(), id, status.Epoch, how))
		fill()
		Check(t, f.Wake(t.Context(), id))
	}
	Equal(t, "the app's answer", f.pid(id) > 0, true)
	fill()
	Check(t, f.Destroy(t.Context(), id, true))
	Equal(t, "its output is kept", len(f.output(id)) > 0, true)
}

// flakyFirewall fails its first change, once the test lets it go on.
type flakyFirewall struct {
	proceed chan struct{}
	changes atomic.Int64
}

func (f *flakyFirewall) Block([]netip.AddrPort) error {
	<-f.proceed
	if f.changes.Add(1) == 1 {
		return errors.New("the kernel is busy")
	}
	return nil
}

func (*flakyFirewall) Repair() (bool, error) { return false, nil }
func (*flakyFirewall) Close(bool) error      { return nil }
func (*flakyFirewall) Release()              {}

func TestAChangeOfTheFirewallHoldsNobodyUpAndIsRetried(t *testing.T) {
	h, err := Open(Options{
		Dir: t.TempDir(), Node: testNode, Gate: idleGate{}, FakeDriver: fake.New(nil),
		Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
	})
	Check(t, err)
	rules := &flakyFirewall{proceed: make(chan struct{})}
	h.drivers.firewall = rules
	h.Recover()
	defer func() { Check(t, h.Close()) }()
	unblock := sync.OnceFunc(func() { close(rules.proceed) })
	tooLate := time.AfterFunc(Patience, unblock)
	err = h.SetBlockedPorts([]netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:7946")})
	Equal(t, "the call returned before the kernel did", tooLate.Stop(), true)
	unblock()
	Check(t, err)
	Eventually(t, "the change is made again", func() bool { return rules.changes.Load() > 1 })
}
