package upstream

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/socket"
)

func newTestPool(t *testing.T, spares int64) *Pool {
	opts := PoolOptions{SafeIdle: shortestKeepAlive, MaxAge: socket.NoLimit, Spares: &atomic.Int64{}}
	opts.Spares.Store(spares)
	p := NewPool(opts)
	age(p, 0)
	t.Cleanup(func() {
		p.Close()
		Equal(t, "spares afterwards", opts.Spares.Load(), spares)
	})
	return p
}

// connect returns a new connection of the pool's, and the app's end of it.
func connect(t *testing.T, p *Pool) (*Conn, net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer listener.Close()
	ours, err := net.Dial("tcp", listener.Addr().String())
	Check(t, err)
	app, err := listener.Accept()
	Check(t, err)
	t.Cleanup(func() {
		ours.Close()
		app.Close()
	})
	return p.NewConn(ours), app
}

// age lets time pass for the idle connections, and sweeps them. No other sweep runs.
func age(p *Pool, by time.Duration) {
	p.mu.Lock()
	for _, c := range p.idle {
		c.idleSince = c.idleSince.Add(-by)
		c.checkAt = c.checkAt.Add(-by)
	}
	p.mu.Unlock()
	p.sweep(socket.Now())
	if p.sweeps == nil {
		p.sweeps = time.AfterFunc(socket.NoLimit, func() {})
	}
}

func TestAnIdleConnectionIsKeptUntilItsAppClosesIt(t *testing.T) {
	p := newTestPool(t, 10)
	conn, app := connect(t, p)
	conn.Release(true)
	age(p, 24*time.Hour)
	Equal(t, "the connection after a day", p.Get(true), conn)

	conn.Release(true)
	app.Close()
	Eventually(t, "the closed connection is dropped", func() bool {
		age(p, time.Minute)
		return p.CountYounger(socket.NoLimit) == 0
	})
}

func TestAPostGetsAnIdleConnectionOnlyWellWithinWhatTheAppHasAllowed(t *testing.T) {
	p := newTestPool(t, 10)
	afterIdling := func(idle time.Duration) (reused bool) {
		conn, _ := connect(t, p)
		conn.Release(true)
		age(p, idle)
		reused = p.Get(false) == conn
		if p.grace != nil {
			p.grace.Stop()
		}
		return reused
	}
	Equal(t, "after the longest time so far", afterIdling(time.Hour), false)
	Equal(t, "after over half of what the first has lasted by then", afterIdling(61*time.Minute), false)
	Equal(t, "after a third of that", afterIdling(time.Hour), true)

	for p.Get(true) != nil {
		continue
	}
	conn, app := connect(t, p)
	app.Close()
	Eventually(t, "the close arrives", conn.Stale)
	conn.Release(true)
	age(p, 10*time.Minute)
	Equal(t, "once the app has closed one sooner", afterIdling(5*time.Minute), false)
}

func TestAnAppsOwnKeepAliveTimeoutIsBelieved(t *testing.T) {
	p := newTestPool(t, 10)
	conn, app := connect(t, p)
	_, err := io.WriteString(app, "HTTP/1.1 204 No Content\r\nKeep-Alive: timeout=600, max=100\r\n\r\n")
	Check(t, err)
	_, err = conn.ReadResponse()
	Check(t, err)
	conn.Release(true)
	age(p, 2*time.Minute)
	Equal(t, "the connection for a POST", p.Get(false), conn)
}

func TestAnAppThatServesOneConnectionAtATimeIsNotLeftStuck(t *testing.T) {
	for _, takenByAGet := range []bool{false, true} {
		p := newTestPool(t, 10)
		old, app := connect(t, p)
		old.Release(true)
		age(p, time.Second)
		waiting, _ := connect(t, p)
		Equal(t, "a POST gets none", p.Get(false) == nil, true)
		if takenByAGet {
			taken := p.Get(true)
			Eventually(t, "the grace is over", func() bool {
				p.mu.Lock()
				defer p.mu.Unlock()
				return p.passedOver == 0
			})
			if taken != nil {
				taken.Release(true)
			}
		}
		Check(t, app.SetDeadline(time.Now().Add(Patience)))
		_, err := app.Read(make([]byte, 1))
		Equal(t, "the old connection, as the app reads it", err, io.EOF)

		waiting.Release(true)
		age(p, time.Second)
		p.Get(false)
		Equal(t, "idle connections that the next POST leaves open", p.CountYounger(socket.NoLimit), 0)
	}
}

func TestSparesGiveWay(t *testing.T) {
	p := newTestPool(t, 2)
	for range 5 {
		conn, _ := connect(t, p)
		conn.Release(true)
	}
	age(p, spareAge)
	Equal(t, "idle connections beyond the node's spares", p.CountYounger(socket.NoLimit), 2)

	connect(t, p)
	age(p, sweepInterval)
	Equal(t, "idle connections while a new one waits for the app", p.CountYounger(socket.NoLimit), 0)
}
