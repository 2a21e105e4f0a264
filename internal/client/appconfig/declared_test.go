package appconfig

import (
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

func TestWhatIsCarriedIsNoLongerLeftOut(t *testing.T) {
	declared := imageref.DeclaredIn([]byte(`{"config":{"StopSignal":"3","Volumes":{"/data/":{},"/data/logs":{}},
		"Healthcheck":{"Test":["CMD-SHELL","grep \"a\\b\" \u001b"],"Interval":2000000000}}}`))
	bare, err := load(t, minimal)
	Check(t, err)
	Contains(t, strings.Join(bare.LeftOut(declared), "\n"), "VOLUME /data/ has no mount, so the next deploy wipes", `destination = "/data"`,
		"HEALTHCHECK", `type = "exec"`, "STOPSIGNAL", `kill_signal = "SIGQUIT"`)

	carried := Carry(declared)
	app, err := load(t, carried.Keys+minimal+carried.Tables)
	Check(t, err)
	Equal(t, "warnings", len(app.Warnings)+len(carried.Warnings)+len(app.LeftOut(declared)), 0)
	config := app.Groups[0].Config
	Same(t, "the check", config.Checks["health"], machine.Check{Type: "exec", Command: []string{"/bin/sh", "-c", "grep \"a\\b\" \x1b"}, Interval: 2e9, Timeout: 30e9})

	Contains(t, strings.Join(app.LeftOut(imageref.Declared{Volumes: []string{"/database"}}), "\n"), "VOLUME /database has no mount", "under /data")
}

func TestWhatNoConfigCanRepeatIsNamed(t *testing.T) {
	carried := Carry(imageref.Declared{StopSignal: "SIGRTMIN+3", Volumes: []string{"/sys/fs/cgroup", "/a", "/b"}})
	Contains(t, strings.Join(carried.Warnings, "\n"), "SIGRTMIN+3", "/sys/fs/cgroup", "VOLUME /b has no mount")
	app, err := load(t, carried.Keys+minimal+carried.Tables)
	Check(t, err)
	Equal(t, "the mount", app.Groups[0].Config.Mount().Path, "/a")
}

func TestAnImageThatAsksForTheDefaultsGivesNoWarning(t *testing.T) {
	app, err := load(t, minimal)
	Check(t, err)
	declared := imageref.DeclaredIn([]byte(`{"config":{"StopSignal":"INT","Healthcheck":{"Test":["NONE"]}}}`))
	Equal(t, "warnings", strings.Join(app.LeftOut(declared), "\n"), "")
}
