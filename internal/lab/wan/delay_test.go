package wan

import (
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"rouse/internal/lab/example"
	. "rouse/internal/lab/testenv"
)

func TestADelayedConnectionTakesARoundTripAndCarriesMoreThanItsRing(t *testing.T) {
	const roundTrip, size = 40 * time.Millisecond, delayBytes + 1_000_000
	var ends sync.WaitGroup
	defer ends.Wait()
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer echo.Close()
	ends.Go(func() {
		if conn, err := echo.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	})
	network := New()
	defer network.Close()
	addr, err := network.AddDelay(echo.Addr().String(), roundTrip)
	Check(t, err)
	conn, err := net.Dial("tcp", addr)
	Check(t, err)
	defer conn.Close()
	Check(t, conn.SetDeadline(time.Now().Add(time.Minute)))

	began := time.Now()
	_, err = conn.Write([]byte{1})
	Check(t, err)
	_, err = conn.Read(make([]byte, 1))
	Check(t, err)
	Equal(t, "the echo took a round trip", time.Since(began) >= roundTrip, true)

	ends.Go(func() {
		_, _ = io.Copy(conn, &example.Filler{Left: size})
		_ = conn.(*net.TCPConn).CloseWrite()
	})
	got, err := example.Sum(conn)
	Check(t, err)
	want, err := example.Sum(&example.Filler{Left: size})
	Check(t, err)
	Equal(t, "the sum", got, want)
}
