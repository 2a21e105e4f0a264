//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// Package hostd crashes at every step. This crashes anywhere.
func TestKillingTheDaemonAtRandomLosesAndDuplicatesNothing(t *testing.T) {
	a := newNode(t).deploy("survivor", settings{})
	steadyPID := a.get("/pid").body
	config := a.machine().Config
	random := rand.New(rand.NewPCG(1, 2))
	// known has the last acknowledged state of each machine, or "" where a later
	// request may have changed it.
	known := map[string]machine.State{}
	for round := range 15 {
		c := a.Client
		done := make(chan struct{})
		go func() {
			defer close(done)
			m, err := c.CreateMachine(t.Context(), a.name, api.MachineRequest{Config: &api.RequestConfig{Config: config}})
			for state := machine.Started; err == nil; {
				known[m.ID] = ""
				action := map[machine.State]client.Action{machine.Started: client.Stop, machine.Stopped: client.Start}[state]
				if err = c.Act(t.Context(), a.name, m.ID, action); err == nil {
					state = map[client.Action]machine.State{client.Stop: machine.Stopped, client.Start: machine.Started}[action]
					known[m.ID] = state
					if round%3 == 0 {
						return // leaves an acknowledged state to check
					}
				}
			}
		}()
		if round%3 == 0 {
			<-done // the kill follows the acknowledgement at once
		} else {
			time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
		}
		a.Kill()
		<-done
		Check(t, a.Start())

		var machines []api.Machine
		Eventually(t, "every machine has settled, with one process if it is started", func() bool {
			machines = a.machines()
			return a.settledWithOneProcessEach(machines)
		})
		for id, want := range known {
			i := slices.IndexFunc(machines, func(m api.Machine) bool { return m.ID == id })
			if i < 0 || want != "" && machines[i].State != want {
				t.Fatalf("round %d: machine %s was acknowledged as %q, and the list is %+v", round, id, want, machines)
			}
		}
	}
	Equal(t, "some state was checked", slices.Contains(slices.Collect(maps.Values(known)), machine.Stopped), true)
	a.web.CloseIdleConnections()
	Equal(t, "the first machine's process", a.get("/pid").body, steadyPID)
}

func (a *app) settledWithOneProcessEach(machines []api.Machine) bool {
	alive := 0
	for _, boot := range a.diary.Entries("boot") {
		if pid, _ := strconv.Atoi(boot); ProcessState(pid) != "" {
			alive++
		}
	}
	for _, m := range machines {
		switch {
		case m.State == machine.Started && len(m.Checks) > 0 && machine.FailingCheck(m.Checks) == nil:
			alive--
		case m.State != machine.Stopped:
			return false
		}
	}
	return alive == 0
}

func TestMachinesSleepAndWakeAcrossARestart(t *testing.T) {
	a := newNode(t).deploy("kept", settings{service: suspends, wake: "idle = '300ms'"})
	token := a.Token
	for i := 1; i <= 4; i++ {
		Equal(t, "count", a.get("/count").body, fmt.Sprint(i))
		if i%2 == 0 {
			a.await(machine.Suspended)
		}
		a.Kill()
		Check(t, a.Start())
		a.web.CloseIdleConnections()
		a.await(machine.Suspended)
	}
	Equal(t, "token", a.Token, token)
}

func TestADamagedLogIsRefusedByName(t *testing.T) {
	a := newNode(t).deploy("precious", settings{})
	Check(t, a.Stop())
	path := filepath.Join(a.StateDir(), "machines.db")
	good, err := os.ReadFile(path)
	Check(t, err)
	damaged := bytes.ReplaceAll(good, []byte("precious"), []byte("precioux"))
	Check(t, os.WriteFile(path, damaged, 0o600))
	ErrorContains(t, a.Start(), path, "is damaged")
	after, err := os.ReadFile(path)
	Check(t, err)
	Equal(t, "untouched", bytes.Equal(after, damaged), true)

	Check(t, os.WriteFile(path, good, 0o600))
	Check(t, os.Remove(filepath.Join(a.StateDir(), "cluster.db"))) // which can be rebuilt
	Check(t, a.Start())
	Equal(t, "machines", len(a.machines()), 1)
	a.get("/")
	Equal(t, "boots", len(a.diary.Entries("boot")), 1)
}

func TestShutdownFinishesHeldRequests(t *testing.T) {
	a := newNode(t).deploy("graceful", settings{})
	a.act(client.Stop)
	lower := a.raise("hold")
	held := background(func() answer { return a.request(http.MethodGet, "/pid", nil) })
	a.awaitGate("held", 1)
	stopped := make(chan error, 1)
	go func() { stopped <- a.Stop() }()
	Eventually(t, "the node is shutting down", func() bool { return strings.Contains(a.Log(), "node is shutting down") })
	lower()
	pid, _ := strconv.Atoi(a.ok(held()).body)
	Check(t, <-stopped)
	Equal(t, "the machine outlives the node", ProcessState(pid) != "", true)
}
