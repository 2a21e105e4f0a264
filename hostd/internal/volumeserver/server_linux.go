package volumeserver

import (
	"cmp"
	"context"
	"encoding/json"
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
	replica  *replica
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
		answer(first, State{}, err)
		return
	}
	defer d.close()
	s := &server{disk: d, replica: newReplica(d), mounted: make(chan struct{}, 1), clients: 1}
	defer s.replica.close()
	if s.listener, err = unixsocket.Listen(path + SocketSuffix); err != nil {
		s.answer(first, err)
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
	r, descriptors, err := receive(conn)
	if err != nil {
		for _, descriptor := range descriptors {
			syscall.Close(descriptor)
		}
		s.answer(conn, err)
		return
	}
	switch r.Verb {
	case verbHold:
		s.serveHold(conn)
	case verbMount:
		s.serveMount(conn, descriptors[0])
	case verbRead:
		s.serveRead(conn, r.Read)
	case verbAssume:
		s.answer(conn, s.replica.assume(r.Role))
	case verbLead:
		s.answer(conn, s.lead(r.Role.Epoch, descriptors))
	case verbFollow, verbGrant:
		s.serveAsMirror(conn, r, descriptors[0])
	case verbUnlink:
		s.replica.unlink()
		s.answer(conn, nil)
	case verbWake:
		ctx, cancel := context.WithTimeout(context.Background(), r.Timeout)
		defer cancel()
		s.answer(conn, s.replica.wake(ctx, r.ForMachine))
	case verbRest:
		s.replica.rest()
		s.answer(conn, nil)
	case verbDrain:
		s.answer(conn, s.drain())
	default:
		s.answer(conn, fmt.Errorf("the volume's server cannot %q: restart its machine", r.Verb))
	}
}

func (s *server) answer(conn net.Conn, err error) { answer(conn, s.replica.current(), err) }

// serveHold sends the state whenever it changes, until the client leaves. One that reads slowly gets only the latest.
func (s *server) serveHold(conn net.Conn) {
	s.answer(conn, nil)
	left := make(chan struct{})
	s.serving.Go(func() {
		defer close(left)
		_, _ = io.Copy(io.Discard, conn)
	})
	for states := json.NewEncoder(conn); ; {
		state, changed := s.replica.watch()
		_ = states.Encode(state) // it fails only if the client has left
		select {
		case <-changed:
		case <-left:
			return
		}
	}
}

func (s *server) drain() error {
	if err := s.lockMount(); err != nil {
		return err
	}
	defer s.unlockMount()
	defer s.replica.rest()
	ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
	defer cancel()
	return s.replica.flush(ctx)
}

func (s *server) lead(epoch uint64, descriptors []int) error {
	data, dataErr := newFrameConn(descriptors[0])
	beats, beatsErr := newFrameConn(descriptors[1])
	err := cmp.Or(dataErr, beatsErr)
	if err == nil {
		err = s.replica.lead(epoch, data, beats)
	}
	for _, conn := range []*frameConn{data, beats} {
		if err != nil && conn != nil {
			conn.Close()
		}
	}
	return err
}

// serveAsMirror returns when one of a link's connections has ended, whatever becomes of the client.
func (s *server) serveAsMirror(client net.Conn, r request, descriptor int) {
	conn, err := newFrameConn(descriptor)
	if err != nil {
		s.answer(client, err)
		return
	}
	defer conn.Close()
	if r.Verb == verbFollow {
		f, err := s.replica.beginFollowing(r.Role.Epoch, conn)
		s.answer(client, err)
		if err == nil {
			f.run()
		}
		return
	}
	err = s.replica.beginGranting(r.Role.Epoch, conn)
	s.answer(client, err)
	if err == nil {
		s.replica.grant(conn)
	}
}

// serveMount returns when the kernel has dropped the mount, whatever becomes of the client.
func (s *server) serveMount(conn net.Conn, device int) {
	err := s.lockMount()
	if err == nil {
		defer s.unlockMount()
		defer s.replica.endMount()
		err = s.replica.beginMount()
	}
	if err != nil {
		syscall.Close(device)
		s.answer(conn, err)
		return
	}
	files, err := newFUSEServer(s.replica, device)
	s.answer(conn, err)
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
			s.answer(conn, err)
			return
		}
		s.unlockMount()
	}
	c, err := s.disk.newCut(r)
	s.answer(conn, err)
	if err == nil {
		defer c.close()
		_ = c.writeTo(conn) // it fails only if the client has left
	}
}
