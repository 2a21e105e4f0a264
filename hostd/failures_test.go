//go:build linux

package hostd

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestFailedPrepareLosesNothing(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(nil))
	pid := f.pid(id)
	broken := f.config(nil)
	damage := func() {
		broken.Image = f.upload(map[string]string{"other": "x"})
		blob := filepath.Join(f.dir, "images", "blobs", strings.TrimPrefix(broken.Image, "bundle:sha256:"))
		Check(t, os.Truncate(blob, 20))
	}
	damage()
	_, err := f.Update(t.Context(), id, machine.Update{Config: broken, Launch: true})
	ErrorContains(t, err, "unpack")
	Equal(t, "the process after a failed update", f.pid(id), pid)
	damage()
	_, err = f.Create(cluster.Order{App: "app", Config: broken, Launch: true})
	ErrorContains(t, err, "unpack")
	f.close()
	f.open()
	Equal(t, "machines", len(f.List("app")), 1)
	Equal(t, "machine directories", len(f.files("")), 1)
}

func TestBadMachinesAreRefusedByName(t *testing.T) {
	f := newFixture(t)
	_, err := f.Create(cluster.Order{App: "app", Name: "web", Config: f.config(nil)})
	Check(t, err)
	for want, change := range map[string]func(o *cluster.Order){
		"already has a machine named web": func(o *cluster.Order) { o.Name = "web" },
		"machine name":                    func(o *cluster.Order) { o.Name = "../x" },
		"has no command":                  func(o *cluster.Order) { o.Config.Init.Cmd = nil },
		"has the driver process":          func(o *cluster.Order) { o.Config.Image = "nginx:latest" },
		"is on no node":                   func(o *cluster.Order) { o.Config.Image = "bundle:sha256:" + strings.Repeat("0", 64) },
	} {
		order := cluster.Order{App: "app", Config: f.config(nil), Launch: true}
		change(&order)
		_, err := f.Create(order)
		ErrorContains(t, err, want)
	}
	Equal(t, "machines", len(f.List("app")), 1)
}

func TestAProgramThatCannotRunIsExplained(t *testing.T) {
	f := newFixture(t)
	image := f.upload(map[string]string{"text": "not a program", "crlf": "#!/bin/sh\r\ntrue\r\n", "dir/x": ""})
	for command, want := range map[string]string{
		"./missing": "does not exist", "no-such-program": "is not in the host's PATH",
		"./text": "is not a program", "./crlf": "line endings", "./dir": "may not be run",
	} {
		config := f.config(nil)
		config.Image = image
		config.Init.Cmd = []string{command}
		config.Restart.Policy = machine.RestartNo
		status, err := f.Create(cluster.Order{App: "app", Config: config, Launch: true})
		if !errors.Is(err, machine.ErrLaunch) {
			t.Fatalf("%s: got %v", command, err)
		}
		ErrorContains(t, err, command, want)
		Equal(t, "state", status.State, machine.Failed)
	}
}

func TestFailedCommitFailsTheOperation(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(nil))
	pid := f.pid(id)
	failFrom := func(nth int) {
		commits := 0
		f.fault.Store(new(func(point string) error {
			if point == "commit" {
				commits++
				if commits >= nth {
					return syscall.ENOSPC
				}
			}
			return nil
		}))
	}
	failFrom(1)
	ErrorContains(t, f.Stop(t.Context(), id, machine.Stop{}), "no space left")
	Equal(t, "the process, when not even the intent was recorded", f.pid(id), pid)
	_, err := f.Create(cluster.Order{App: "app", Config: f.config(nil), Launch: true})
	ErrorContains(t, err, "no space left")
	Equal(t, "machines", len(f.List("app")), 1)

	for nth := 2; nth <= 4; nth++ { // after each step of a stop
		failFrom(nth)
		ErrorContains(t, f.Stop(t.Context(), id, machine.Stop{}), "no space left", "will be retried")
		f.fault.Store(nil)
		Eventually(t, "the stop is recorded without anybody asking", func() bool {
			events, _ := f.Events(id, 1)
			return events[0].Type == "stop"
		})
		Check(t, f.Start(t.Context(), id))
		f.awaitReady(id)
	}
	Equal(t, "history", f.history(id), "launch start"+strings.Repeat(" exit stop start", 3))
}
