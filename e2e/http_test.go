//go:build linux

package e2e

import (
	"bytes"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
)

// Package proxy tests what each side sees byte by byte. These need a real app.

func TestEscapedPathsArriveUnchanged(t *testing.T) {
	const target = "/a%2Fb//c?x=%20;y"
	a := newNode(t).deploy("paths", settings{})
	a.act(client.Stop)
	Equal(t, "cold", a.get(target).body, target)
	Equal(t, "warm", a.get(target).body, target)
}

func TestConnectionsThatTheAppClosesFailNoRequest(t *testing.T) {
	a := newNode(t).deploy("hasty", settings{env: "KEEP_ALIVE = '100ms'"})
	sweep(30, 90*time.Millisecond, 110*time.Millisecond, func(int) { a.get("/") })
	sweep(30, 90*time.Millisecond, 110*time.Millisecond, func(i int) { a.ok(a.post(i)) })
	for i := 30; i < 40; i++ {
		a.get("/")
		a.act([]client.Action{client.Suspend, client.Stop}[i%2])
		a.ok(a.post(i))
	}
	a.wantPosts(40)
}

func TestEchoesAreNeverCutShort(t *testing.T) {
	detectRaces(t)
	a := newNode(t).deploy("echo", settings{})
	var senders sync.WaitGroup
	for sender := range 2 {
		body := make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{byte(sender)}).Read(body)
		senders.Go(func() {
			echo := bytes.NewBuffer(make([]byte, 0, 2*len(body)))
			for i := range Repetitions(50, 1000) {
				resp, err := a.web.Post(a.url("/echo"), "", bytes.NewReader(body))
				echo.Reset()
				if err == nil {
					_, err = echo.ReadFrom(resp.Body)
					resp.Body.Close()
				}
				if err != nil || !bytes.Equal(echo.Bytes(), body) {
					t.Errorf("echo %d: got %v with %d bytes: %.80q", i, err, echo.Len(), echo)
					return
				}
			}
		})
	}
	senders.Wait()
}

// crowd opens idle connections until the returned function is called.
func (a *app) crowd() (disperse func()) {
	var conns []net.Conn
	for range 100 {
		conn, err := net.Dial("tcp", a.HTTP)
		Check(a.t, err)
		conns = append(conns, conn)
	}
	return func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}

func TestACrowdLeavesDescriptorsForTheHost(t *testing.T) {
	a := newNodeWith(t, []string{FindProgram(t, "prlimit"), "--nofile=96:96", binary(t)}).deploy("crowded", settings{})
	disperse := a.crowd()
	Eventually(t, "the clients have their share", func() bool {
		disperse() // the node sheds a crowd within a moment, so only a fresh one fills it
		disperse = a.crowd()
		return a.metric("rouse_proxy_connections") == 96*3/8
	})
	a.act(client.Restart)
	disperse()
	a.get("/")
}

func TestRunningOutOfDescriptorsIsSurvived(t *testing.T) {
	a := newNode(t).deploy("crowded", settings{})
	Check(t, unix.Prlimit(a.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 48, Max: 48}, nil))
	disperse := a.crowd()
	Eventually(t, "descriptors run out", func() bool { return strings.Contains(a.Log(), "too many open files") })
	disperse()
	Eventually(t, "requests are served again", func() bool { return a.request(http.MethodGet, "/", nil).status == http.StatusOK })
}
