package h2

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	. "rouse/internal/testenv"
)

// The proxy sets a deadline before it reads, and the app may have given up by then.
func TestAnExchangeThatTheAppHasEndedReadsAsASocketWould(t *testing.T) {
	app := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	app.Config.Protocols = &http.Protocols{}
	app.Config.Protocols.SetUnencryptedHTTP2(true)
	app.Start()
	defer app.Close()
	addr := app.Listener.Addr().String()
	backend := NewBackend(addr, func() (net.Conn, error) { return net.DialTimeout("tcp", addr, Patience) })
	defer backend.Close()
	conn, _, err := backend.Open()
	Check(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: app.test\r\n\r\n")
	Check(t, err)
	for range 2 { // the second time, the end has certainly come first
		Check(t, conn.SetReadDeadline(time.Now().Add(Patience)))
		_, err = conn.Read(make([]byte, 1))
		Equal(t, "the read", err, io.EOF)
	}
}
