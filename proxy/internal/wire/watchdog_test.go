package wire

import (
	"net"
	"testing"
	"time"

	. "rouse/internal/testenv"
)

func TestAHalfClosedClientIsGivenUpOnlyAfterSilence(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer listener.Close()
	peer, err := net.Dial("tcp", listener.Addr().String())
	Check(t, err)
	defer peer.Close()
	socket, err := listener.Accept()
	Check(t, err)
	client := NewConn(socket)
	defer client.Close()
	Check(t, peer.(*net.TCPConn).CloseWrite())
	Eventually(t, "the half-close arrives", client.HungUp)

	app, _ := scripted()
	app.Watch(app.dog, client)
	app.dog.moved.Store(int64(Now().Add(time.Minute))) // so that no stall of the test is silence
	Check(t, app.check())
	app.dog.moved.Store(int64(Now().Add(-firstHangUpCheck)))
	Equal(t, "after silence", app.check(), ErrHungUp)
}
