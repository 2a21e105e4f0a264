//go:build linux

package e2e

import (
	"net/http"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "rouse/internal/lab/testenv"
)

func TestAMachineWhoseDrainEndsInAFailedDestroyServesAgain(t *testing.T) {
	a := newNode(t).deploy("web", settings{})
	id := a.machine().ID
	var usual unix.Rlimit
	Check(t, unix.Prlimit(a.PID(), unix.RLIMIT_FSIZE, nil, &usual))
	Check(t, unix.Prlimit(a.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1, Max: usual.Max}, nil)) // so the journal cannot be written
	err := a.Client.RetireMachine(t.Context(), a.name, id, time.Minute)
	Check(t, unix.Prlimit(a.PID(), unix.RLIMIT_FSIZE, &usual, nil))
	ErrorContains(t, err, "file too large")
	a.get("/")
}

func TestAPromotedStandbyStaysDrained(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "one ams --roles host", "two ams --roles host")
	a := c.nodes["edge"].deploy("web", settings{standby: true})
	machines := a.machines()
	a.get("/")
	c.nodes[machines[0].Host].Kill()
	a.get("/")
	_, finish := a.occupy(1)
	retired := make(chan error, 1)
	go func() { retired <- a.Client.RetireMachine(t.Context(), a.name, machines[1].ID, time.Minute) }()
	refused := func() bool { return a.request(http.MethodGet, "/", nil, "Rouse-Budget", "1s").status != http.StatusOK }
	Eventually(t, "the drain has begun", refused) // each refusal outlasts a round of the standby's watcher
	Equal(t, "the next visitor is refused too", refused(), true)
	finish()
	Check(t, <-retired)
}
