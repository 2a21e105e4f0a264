package main

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"rouse/hostd/internal/drivers/agent"
	"rouse/hostd/internal/drivers/guest"
)

// serveHostSocket passes connections to guest.HostSocket on to the machine's host. Any user may connect,
// as any may dial the host. If the image has something in the way, the app runs without the socket.
func serveHostSocket(host netip.AddrPort) {
	_ = os.Mkdir(filepath.Dir(guest.HostSocket), 0o755)
	_ = os.Remove(guest.HostSocket) // the previous run's
	listener, err := net.Listen("unix", guest.HostSocket)
	if err != nil {
		return
	}
	_ = os.Chmod(guest.HostSocket, 0o666)
	go agent.Accept(listener, func(conn net.Conn) {
		defer conn.Close()
		dialer := net.Dialer{Timeout: 10 * time.Second}
		if toHost, err := dialer.Dial("tcp", host.String()); err == nil {
			agent.Splice(conn, toHost)
		}
	})
}
