package socket

import (
	"net"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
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

	watch := Watch{Timer: &IdleTimer{}, Client: client}
	watch.Timer.Start(time.Hour)
	watch.Timer.lastActive.Store(int64(Now().Add(time.Minute))) // so that no stall of the test is silence
	Check(t, watch.Check())
	watch.Timer.lastActive.Store(int64(Now().Add(-firstHangUpCheck)))
	Equal(t, "after silence", watch.Check(), ErrHungUp)
}
