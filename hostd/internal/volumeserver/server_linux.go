package volumeserver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"rouse/hostd/internal/sys/unixsocket"
)

const (
	// processName is a server's os.Args[0], and the volume's path follows it.
	processName = "rouse-volume"
	// firstClientFD is the descriptor on which a server inherits its connection to the node.
	firstClientFD = 3
	// unmountTimeout leaves time for a run that has just been killed to end.
	unmountTimeout = 30 * time.Second
)

// Main turns the process into a server if Start has started it, and then never returns.
func Main() {
	if os.Args[0] != processName {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // only a label for ps
	// A server that is shutting down signals every process at once, and the machine has yet to flush.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	first, err := unixsocket.FromFD(firstClientFD)
	if err != nil {
		syscall.Exit(1)
	}
	serve(os.Args[1], first)
	syscall.Exit(0)
}

type server struct {
	disk     *disk
	listener *net.UnixListener
	// mounted holds a token while the volume is mounted.
	mounted chan struct{}
	serving sync.WaitGroup

	mu      sync.Mutex // guards clients
	clients int
}

// serve is the whole life of a server, which begins with one client.
func serve(path string, first *net.UnixConn) {
	defer first.Close()
	d, err := openDisk(path)
	if err != nil {
		answer(first, err)
		return
	}
	defer d.close()
	s := &server{disk: d, mounted: make(chan struct{}, 1), clients: 1}
	if s.listener, err = unixsocket.Listen(path + SocketSuffix); err != nil {
		answer(first, err)
		return
	}
	defer os.Remove(path + SocketSuffix)
	defer s.serving.Wait()
	s.serving.Go(func() { s.serveClient(first) })
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			s.admit(conn)
		}
	}
}

// admit turns a client away if the last one has just left. That client starts another server.
func (s *server) admit(conn *net.UnixConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients == 0 {
		conn.Close()
		return
	}
	s.clients++
	s.serving.Go(func() { s.serveClient(conn) })
}

func (s *server) leave(conn net.Conn) {
	conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients--
	if s.clients == 0 {
		_ = s.listener.Close()
	}
}

func (s *server) serveClient(conn *net.UnixConn) {
	defer s.leave(conn)
	r, descriptor, err := receive(conn)
	switch {
	case err != nil:
		syscall.Close(descriptor)
		answer(conn, err)
	case r.Verb == verbHold:
		answer(conn, nil)
		_, _ = io.Copy(io.Discard, conn)
	case r.Verb == verbMount:
		s.serveMount(conn, descriptor)
	case r.Verb == verbRead:
		s.serveRead(conn, r.Read)
	default:
		answer(conn, fmt.Errorf("the volume's server cannot %q: restart its machine", r.Verb))
	}
}

// serveMount returns when the kernel has dropped the mount, whatever becomes of the client.
func (s *server) serveMount(conn net.Conn, device int) {
	if err := s.lockMount(); err != nil {
		syscall.Close(device)
		answer(conn, err)
		return
	}
	defer s.unlockMount()
	files, err := newFUSEServer(s.disk, device)
	answer(conn, err)
	if err == nil {
		files.Serve()
	}
}

// lockMount waits until the volume is not mounted, since two mounts at once would destroy its file system.
func (s *server) lockMount() error {
	select {
	case s.mounted <- struct{}{}:
		return nil
	case <-time.After(unmountTimeout):
		return errors.New("the volume is still in use by an earlier run")
	}
}

func (s *server) unlockMount() { <-s.mounted }

func (s *server) serveRead(conn net.Conn, r ReadRequest) {
	if r.Last {
		if err := s.lockMount(); err != nil {
			answer(conn, err)
			return
		}
		s.unlockMount()
	}
	c, err := s.disk.newCut(r)
	answer(conn, err)
	if err == nil {
		defer c.close()
		_ = c.writeTo(conn) // it fails only if the client has left
	}
}
