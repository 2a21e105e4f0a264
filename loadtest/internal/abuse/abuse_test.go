//go:build linux

package abuse

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "rouse/internal/lab/testenv"
)

// victim is a server that counts what is held open at it.
type victim struct {
	*httptest.Server
	connections, requests, fromTestAddress atomic.Int64
	// accepted counts the connections that have been closed, too.
	accepted atomic.Int64
}

func newVictim(t *testing.T) *victim {
	v := &victim{}
	v.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v.requests.Add(1)
		defer v.requests.Add(-1)
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusNotFound)
	}))
	v.Config.Protocols = &http.Protocols{}
	v.Config.Protocols.SetHTTP1(true)
	v.Config.Protocols.SetUnencryptedHTTP2(true)
	v.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if strings.HasPrefix(conn.RemoteAddr().String(), "127.0.0.1:") {
			v.fromTestAddress.Add(1)
		}
		switch state {
		case http.StateNew:
			v.accepted.Add(1)
			v.connections.Add(1)
		case http.StateClosed:
			v.connections.Add(-1)
		default:
		}
	}
	v.Start()
	t.Cleanup(v.Close)
	return v
}

func TestAnAbuserHoldsWhatItSaysAndComesBackWhenCutOff(t *testing.T) {
	for name, c := range map[string]struct {
		abuser                Abuser
		connections, requests int64
	}{
		"silent":  {Silent(5), 5, 0},
		"idle":    {IdleAfter404(5), 5, 0},
		"posts":   {UnfinishedPosts(5), 5, 5},
		"trickle": {Trickle(5), 5, 5},
		"streams": {HeldStreams(100), 2, 100},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVictim(t)
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			t.Cleanup(running.Wait)
			var tally Tally
			var err error
			running.Go(func() {
				tally, err = c.abuser.Run(ctx, Target{HTTP: v.Listener.Addr().String(), Hosts: []string{"app.test"}}, 4*Patience)
			})
			held := func() bool { return v.connections.Load() == c.connections && v.requests.Load() == c.requests }
			Eventually(t, "all is held", held)
			v.CloseClientConnections()
			Eventually(t, "all is held again", func() bool { return v.accepted.Load() >= 2*c.connections && held() })
			stop()
			running.Wait()
			Check(t, err)
			Equal(t, "the cuts were counted", tally.Rebuffs >= c.connections, true)
			Equal(t, "connections from the address of other visitors", v.fromTestAddress.Load(), 0)
			Eventually(t, "all is closed", func() bool { return v.connections.Load() == 0 })
		})
	}
}

// This test only parses addresses, so that nothing is dialled even if the guard is broken.
func TestOnlyLoopbackIsAccepted(t *testing.T) {
	for _, addr := range []string{"192.0.2.1:80", "0.0.0.0:80", "localhost:80", ""} {
		_, err := Silent(1).addressIn(Target{HTTP: addr})
		Equal(t, addr+" is refused", errors.Is(err, errNotLoopback), true)
	}
}
