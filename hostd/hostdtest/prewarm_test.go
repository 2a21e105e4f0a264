package hostdtest_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"rouse/hostd"
	"rouse/hostd/hostdtest"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestAfterARebootSuspendedMachinesAreBootedLastUsedFirst(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that they boot one at a time
	var mu sync.Mutex
	var launched []string
	driver := hostdtest.NewDriver(t, func(spec *machine.Spec) hostdtest.Behavior {
		mu.Lock()
		defer mu.Unlock()
		launched = append(launched, spec.App)
		return hostdtest.Behavior{}
	})
	opts := hostd.Options{Dir: t.TempDir(), FakeDriver: driver}
	ids := map[string]string{}
	var boot machine.Duration
	t.Run("before", func(t *testing.T) {
		host := hostdtest.Open(t, opts)
		for _, app := range []string{"second", "stopped", "first"} {
			config := machine.Config{Image: driver.PinImage("app"), Services: []machine.Service{{Autostop: machine.AutostopSuspend}}}
			status, err := host.Create(cluster.Order{App: app, Config: config, Launch: true})
			Check(t, err)
			ids[app] = status.ID
			status, err = host.Wait(t.Context(), status.ID, func(s machine.Status) bool { return s.Ready() })
			Check(t, err)
			Check(t, host.Suspend(t.Context(), status.ID))
			if app == "stopped" {
				Check(t, host.Stop(t.Context(), status.ID, machine.Stop{}))
				boot = status.Timings.Boot
			}
			time.Sleep(time.Millisecond) // so that no two were last used at one time
		}
	})
	driver.Reboot()
	launched = nil

	host := hostdtest.Open(t, opts)
	status, err := host.Wait(t.Context(), ids["second"], func(s machine.Status) bool { return s.Ready() })
	Check(t, err)
	Equal(t, "the gate is told to suspend it", status.Prewarming, true)
	mu.Lock()
	Same(t, "the boots", slices.Clone(launched), []string{"first", "second"})
	mu.Unlock()
	status, err = host.Get(ids["stopped"])
	Check(t, err)
	Equal(t, "the boot time that is remembered", status.Timings.Boot, boot)
}

func TestAnEvictedWarmStandbyLeavesItsRoomForAWhile(t *testing.T) {
	driver := hostdtest.NewDriver(t, func(*machine.Spec) hostdtest.Behavior { return hostdtest.Behavior{} })
	host := hostdtest.Open(t, hostd.Options{Dir: t.TempDir(), FakeDriver: driver})
	config := machine.Config{Image: driver.PinImage("app"), Services: []machine.Service{{Autostop: machine.AutostopSuspend}}}
	config.Standbys = []string{"0123456789abcd"}
	config.Wake.WarmStandby = true
	status, err := host.Create(cluster.Order{App: "shop", Config: config})
	Check(t, err)
	status, err = host.Wait(t.Context(), status.ID, func(s machine.Status) bool { return s.Ready() })
	Check(t, err)

	Check(t, host.Sleep(t.Context(), status.ID, status.Epoch, machine.AutostopStop))
	status, err = host.Get(status.ID)
	Check(t, err)
	Equal(t, "its state", status.State, machine.Stopped)
	Equal(t, "its next prewarm is yet to come", status.PrewarmDue.After(time.Now()), true)
}
