//go:build linux

package e2e

import (
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	. "rouse/internal/lab/testenv"
)

func TestAOneOffMachinePassesOnItsOutputAndCode(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "host ams --roles host")
	a := c.nodes["edge"].deploy("batch", settings{env: "COLOUR = 'red'"})
	job := func(args ...string) []string {
		return append([]string{"machine", "run", "--rm", "--app", a.name}, args...)
	}

	output, err := a.Rouse(t.Context(), job("--env", "SIZE=9", "--", "sh", "-c", "echo $COLOUR $SIZE; echo aside >&2; ls")...).Output()
	Check(t, err)
	Equal(t, "its standard output", string(output), "red 9\nrouse.toml\ntestapp\n")
	Contains(t, run(t, 42, a.Rouse(t.Context(), job("--", "sh", "-c", "echo sorry >&2; exit 42")...)), "sorry")
	Contains(t, run(t, 125, a.Rouse(t.Context(), job("--", "./missing")...)), "missing")

	slowly := a.Rouse(t.Context(), job("--", "seq", "9000")...)
	lines, err := slowly.StdoutPipe()
	Check(t, errors.Join(err, slowly.Start()))
	output, err = io.ReadAll(iotest.OneByteReader(lines))
	Check(t, errors.Join(err, slowly.Wait()))
	Equal(t, "lines", strings.Count(string(output), "\n"), 9000)

	endless := start(t, a.Rouse(t.Context(), job("--", "sh", "-c", "echo begun; exec sleep 1000")...))
	endless.await("begun")
	Check(t, endless.Process.Signal(os.Interrupt))
	ErrorContains(t, endless.Wait(), "exit status 130")
	Equal(t, "machines", len(a.machines()), 1)

	underNohup := a.Rouse(t.Context(), job("--", "cat")...)
	writeOnly, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	Check(t, err)
	defer writeOnly.Close()
	underNohup.Stdin = writeOnly
	run(t, 0, underNohup)

	unread := a.Rouse(t.Context(), job("--", "yes")...)
	pipe, err := unread.StdoutPipe()
	Check(t, errors.Join(err, unread.Start()))
	Check(t, pipe.Close())
	ErrorContains(t, unread.Wait(), "exit status 125")
	Equal(t, "machines after a closed pipe", len(a.machines()), 1)

	a.rouse(job("--detach", "--", "sh", "-c", "echo job ran >> $DIARY")...)
	Eventually(t, "its host has destroyed it", func() bool { return len(a.diary.Entries("job")) == 1 && len(a.machines()) == 1 })
}

func TestAScheduledMachineRunsAgainAndDeploysLeaveItAlone(t *testing.T) {
	a := newNode(t).deploy("periodic", settings{})
	a.rouse("machine", "run", "--app", a.name, "--name", "tick", "--schedule", "1s", "--", "sh", "-c", "echo tick $FLY_MACHINE_VERSION >> $DIARY")
	Eventually(t, "it has run again", func() bool { return len(a.diary.Entries("tick")) >= 2 })
	a.rouse("deploy", a.dir)
	a.restartNode(func() {})
	before := len(a.diary.Entries("tick"))
	Eventually(t, "it runs after a restart of its host", func() bool { return len(a.diary.Entries("tick")) > before+1 })
	ticks := a.diary.Entries("tick")
	Equal(t, "its version", ticks[len(ticks)-1], ticks[0])
	Equal(t, "a schedule's source is in its history", strings.Contains(a.rouse("machine", "status", a.machines()[1].ID), "schedule"), true)
}

func TestAOneOffMachineOutlastsItsClientsTerminalAndItsNodesUpgrade(t *testing.T) {
	a := newNode(t).deploy("migrating", settings{})
	lower := a.raise("hold")
	var clients []*running
	for range 2 {
		clients = append(clients, start(t, a.Rouse(t.Context(), "machine", "run", "--rm", "--app", a.name, "--",
			"sh", "-c", "echo begun; while [ -e $HOLD_FILE ]; do sleep 0.05; done; echo migration done >> $DIARY")))
		clients[len(clients)-1].await("begun")
	}
	Check(t, clients[0].Process.Signal(syscall.SIGHUP))
	ErrorContains(t, clients[0].Wait(), "hangup")
	Check(t, a.Upgrade())
	ErrorContains(t, clients[1].Wait(), "exit status 125")
	clients[1].await("the machine was not destroyed")
	lower()
	Eventually(t, "both have ended and gone", func() bool { return len(a.diary.Entries("migration")) == 2 && len(a.machines()) == 1 })
}
